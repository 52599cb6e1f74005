#include <fmt/format.h>

#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/matmul_operands.h"
#include "references/integer_symptoms.h"
#include "references/matmul/flags.h"
#include "references/matmul/matmul.h"

namespace fpconform {
namespace {

bool has_two_operands(const DumpReader& reader) {
  if (!reader.has("a") && !reader.has("b")) return false;
  const bool could_be_elementwise =
      reader.shape_of("a") == reader.shape_of("b") && reader.shape_of("a") == reader.shape_of("out") &&
      is_narrow(reader.format_of("out")) && !reader.has("scale_a") && !reader.has("scale_b");
  if (could_be_elementwise)
    reader.ask("a, b and out have one shape, so the operation is in doubt", "op", {"matmul", "mul", "add"});
  return true;
}

void read_matmul(Reading& reading) {
  DumpReader& reader = reading.reader;
  Tensor a = read_activations(reading);
  const TensorSpec out = reading.out.tensor.spec();
  const int64_t batch = out.matrices();
  const int64_t m = a.spec().rows();
  const int64_t n = out.columns();
  const int64_t k = a.spec().columns();
  const auto batched = [&](int64_t rows, int64_t columns) {
    return out.shape.size() > 2 ? Shape{batch, rows, columns} : Shape{rows, columns};
  };
  const auto spreads = [&](const TensorSpec& spec) {
    return spec.matrices() == 1 || spec.matrices() == batch;
  };
  const TensorSpec b{.shape = reader.shape_of("b").empty() ? Shape{1} : reader.shape_of("b")};
  if (!spreads(a.spec()) || (batch > 1 && std::max(a.spec().matrices(), b.matrices()) != batch) ||
      out.rows() != m) {
    throw UsageError(fmt::format("a is {}, b {} and out {}, which is no matmul of [M,K] to [M,N]",
                                 bracketed(a.spec().shape), bracketed(b.shape), bracketed(out.shape)));
  }
  reading.out = reshaped(std::move(reading.out), batched(m, n));
  add_weights(reading, a, batched(n, k));
  add_scales_of_a(reading, reading.add_first(std::move(a), batched(m, k)).spec());
  reading.add_scalar("alpha");
  if (reader.has("c")) {
    Tensor c = reader.input("c", &kI32 == out.format ? &kI32 : nullptr);
    if (!spreads(c.spec()) || c.spec().rows() != m || c.spec().columns() != n)
      require_shape(c, out.shape, "the shape of out");
    reading.add(std::move(c), batched(m, n));
  }
  if (reader.has("bias")) {
    Tensor bias = reader.input("bias", &kI32 == out.format ? &kI32 : nullptr);
    if (bias.size() != n || bias.spec().columns() != n) require_shape(bias, {n}, "one value for each column");
    reading.add(std::move(bias), {n});
  }
  reading.add_scalar("scale_out");
  check_integer_sums(reading);
}

// Returns a pair such as "bf16-e4m3" if an operand is wider than FP8, unless the weights come from a
// codebook.
std::string rare_pair_of_operands(const Problem& problem) {
  const Format& a = problem.input("a").format();
  const Format& b = problem.input("b").format();
  return std::max(a.bits(), b.bits()) > 8 && !b.is_codebook()
             ? std::string(a.name) + "-" + std::string(b.name)
             : "";
}

Signature matmul_signature() {
  constexpr Axis kCodes{"256", AxisKind::uncut};
  Signature signature{
      .name = "matmul",
      .aliases = {"gemm", "mm", "bmm", "scaled-mm", "-scaled-mm", "-int-mm"},
      .tensors = operand_roles(kBatch),
      .attributes = with_rounding({{"block_a", AttributeKind::block}, {"block_b", AttributeKind::block}}),
      .is_rare = false,
      .rare_form = rare_pair_of_operands};
  signature.tensors.insert(signature.tensors.end(),
                           {{"alpha", Purpose::factor, {}, Presence::feature},
                            {"c", Purpose::addend, {kBatch, kM, kN}, Presence::feature},
                            {"bias", Purpose::addend, {kN}, Presence::feature},
                            {"scale_out", Purpose::factor, {}, Presence::feature},
                            {.name = "nested_code",
                             .purpose = Purpose::parameter,
                             .axes = {kCodes},
                             .presence = Presence::rare,
                             .aliases = {"nested_quant_map"},
                             .fixes = {AxisKind::n, AxisKind::k}},
                            {"nested_absmax", Purpose::parameter, {}, Presence::rare},
                            {"nested_offset", Purpose::parameter, {}, Presence::rare},
                            out_role({kBatch, kM, kN}),
                            flags_role({kBatch, kM, kN})});
  take_integers(signature, {"scale_b", "c", "bias", "out"});
  return signature;
}

}  // namespace

Operation describe_matmul() {
  return {.signature = matmul_signature(),
          .add_cases = add_matmul_cases,
          .reference = matmul_reference_with_symptoms,
          .compute = compute_matmul,
          .recognize = has_two_operands,
          .read = read_matmul,
          .compute_on_model = compute_matmul_on_model,
          .flags = matmul_flags,
          .uses_accumulator = true,
          .settings = {"b_layout"},
          .stored_forms = {"scales_and_zeros", "g_idx"},
          .selections = {{"rocke", "matmul/*/rocke-*"}}};
}

}  // namespace fpconform
