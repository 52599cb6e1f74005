#include "operations/flags.h"

#include <fmt/format.h>

#include "framework/error.h"
#include "operations/operation.h"
#include "operations/reading.h"
#include "references/flags/expected_flags.h"

namespace fpconform {

bool has_flags(const Problem& problem, const Declaration& declaration) {
  const auto flags = find_operation(problem.op).flags;
  return flags != nullptr && flags(problem, declaration).under != nullptr;
}

void ask_for_flags(Problem& problem, const Limits& limits, const Declaration& declaration) {
  std::erase_if(problem.outputs, [](const TensorSpec& spec) { return spec.name == "flags"; });
  if (!contains(limits.understood, "flags") || !has_flags(problem, declaration.for_problem(problem))) return;
  const TensorSpec& out = *problem.find_output("out");
  problem.outputs.push_back({"flags", &kU8, out.shape, out.padding});
}

std::optional<Output> read_flags(Reading& reading) {
  DumpReader& reader = reading.reader;
  if (reading.signature.find_tensor("flags") == nullptr ||
      (!reader.has("flags") && !contains(split(reader.peek("outputs"), ','), "flags")))
    return std::nullopt;
  Output flags = reader.load("flags", &kU8);
  const TensorSpec& found = flags.tensor.spec();
  const TensorSpec& out = reading.out.tensor.spec();
  const bool has_shape =
      found.size() == out.size() && (found.shape.size() == 1 || found.columns() == out.columns());
  if (found.format != &kU8 || !has_shape) {
    throw UsageError(fmt::format(
        "flags is {} {}, but exception flags are u8 {}: if it means something else, give {}",
        found.format->name, bracketed(found.shape), bracketed(out.shape), reader.advice("unused", "flags")));
  }
  reader.assume("flags holds the exception flags of each result");
  return reshaped(std::move(flags), out.shape);
}

}  // namespace fpconform
