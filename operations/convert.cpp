#include "references/convert/convert.h"
#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/reading.h"
#include "references/flags/expected_flags.h"

namespace fpconform {
namespace {

bool is_conversion(const DumpReader& reader) {
  if (!reader.has("x")) return false;
  if (const Format* const x = reader.format_of("x"); x != nullptr && x == reader.format_of("out"))
    reader.ask("x and out have one format, so the operation is in doubt", "op", {"convert", "exp", "relu"});
  return true;
}

Tensor draws_in(DumpReader& reader, const std::string& role) {
  Tensor tensor = reader.input(role, &kU32);
  if (&tensor.format() != &kU32) throw UsageError(role + " must hold 32-bit integers");
  return tensor;
}

void read_conversion(Reading& reading) {
  reading.read_by_signature();
  DumpReader& reader = reading.reader;
  if (reader.peek("rounding") != kStochastic) return;
  const TensorSpec& out = reading.out.tensor.spec();
  if (reader.has("random")) {
    const std::string bits = reader.setting("random_bits");
    if (bits.empty()) reader.ask("how many low bits of random count is not known", "random_bits", {"N"});
    reading.problem.attributes["random_bits"] = std::to_string(parse_integer("random_bits", bits, 1, 32));
    require_shape(reading.problem.inputs.emplace_back(draws_in(reader, "random")), out.shape,
                  "the shape of out");
  } else if (reader.has("seed")) {
    Tensor seed = draws_in(reader, "seed");
    const Shape shape{out.size() / out.columns(), 1};
    if (seed.size() != 1 && seed.size() != shape[0]) require_shape(seed, shape, "one seed for each row");
    reading.add(std::move(seed), shape);
  }
}

}  // namespace

Operation describe_convert() {
  return {
      .signature = {.name = "convert",
                    .aliases = {"cast"},
                    .tensors = {x_role(),
                                {"seed", Purpose::draws, {kM, {"1", AxisKind::uncut}}, Presence::optional},
                                {"random", Purpose::draws, {kBatch, kM, kK}, Presence::optional},
                                out_role({kBatch, kM, kK}),
                                flags_role({kBatch, kM, kK})},
                    .attributes = with_rounding({{"random_bits", AttributeKind::count}}),
                    .is_rare = false},
      .add_cases = add_convert_cases,
      .reference = convert_reference,
      .compute = compute_convert,
      .recognize = is_conversion,
      .read = read_conversion,
      .flags = convert_flags,
      .gives_unsigned = true};
}

}  // namespace fpconform
