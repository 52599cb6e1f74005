#include <fmt/format.h>

#include "files/scale_shapes.h"
#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/reading.h"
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

// With N = K, only a hint, our own keys or the shape of b's scales can tell.
bool b_has_k_first(DumpReader& reader, const TensorSpec& b, int64_t n, int64_t k, int64_t batch) {
  const bool fits_nk = b.rows() == n && b.columns() == k;
  const bool fits_kn = b.rows() == k && b.columns() == n;
  const std::string named = reader.setting("b_layout");
  bool k_first = !fits_nk;
  if (!named.empty()) k_first = parse_choice("b_layout", named, {"nk", "kn"}) == 1;
  if (k_first ? !fits_kn : !fits_nk) {
    throw UsageError(fmt::format("b is {}, but a and out need {}", bracketed(b.shape),
                                 named.empty() ? bracketed({n, k}) + " or " + bracketed({k, n})
                                               : bracketed(k_first ? Shape{k, n} : Shape{n, k})));
  }
  if (!named.empty() || ((reader.is_ours() || b.format->is_codebook()) && !k_first) ||
      b.rows() * b.columns() == 1)
    return k_first;
  if (fits_nk && fits_kn) {
    const TensorSpec scales{.shape = reader.has("scale_b") && reader.shape_of("scale_b").size() > 1
                                         ? reader.shape_of("scale_b")
                                         : Shape{1}};
    const std::optional<Block> block = named_block(reader, "block_b");
    const std::vector<ScaleReading> readings =
        scale_readings(scales.shape, {.shape = {batch, n, k}}, block, false);
    const bool telling = scales.rows() > 1 && scales.columns() > 1 && scales.rows() != scales.columns() &&
                         readings.size() == 1;
    if (!telling && !block)
      reader.ask(fmt::format("b is {}, which could be [N,K] or [K,N]", bracketed(b.shape)), "b_layout",
                 {"nk", "kn"});
    k_first = telling && readings[0].transposed;
  }
  reader.assume(k_first ? "b is [K,N]" : "b is [N,K]");
  return k_first;
}

void read_matmul(Reading& reading) {
  DumpReader& reader = reading.reader;
  Tensor a = reader.input("a");
  Output b{reader.input("b"), {}};
  const TensorSpec out = reading.out.tensor.spec();
  const bool has_codebook = b.tensor.format().is_codebook();
  if (has_codebook && a.format().bits() < 16)
    throw UsageError("with 4-bit weights, a must be bf16, f16 or f32");
  // bitsandbytes keeps its weights as one list, and always as [N,K].
  const Shape weights{out.columns(), a.spec().columns()};
  if (has_codebook && b.tensor.spec().columns() <= 2 && b.tensor.size() == weights[0] * weights[1])
    b = reshaped(std::move(b), weights);
  const int64_t batch = std::max(a.spec().matrices(), b.tensor.spec().matrices());
  const int64_t m = a.spec().rows();
  const int64_t n = out.columns();
  const int64_t k = a.spec().columns();
  const auto batched = [&](int64_t rows, int64_t columns) {
    return out.shape.size() > 2 ? Shape{batch, rows, columns} : Shape{rows, columns};
  };
  const auto spreads = [&](const TensorSpec& spec) {
    return spec.matrices() == 1 || spec.matrices() == batch;
  };
  if (!spreads(a.spec()) || !spreads(b.tensor.spec()) || out.matrices() != batch || out.rows() != m) {
    throw UsageError(fmt::format("a is {}, b {} and out {}, which is no matmul of [M,K] to [M,N]",
                                 bracketed(a.spec().shape), bracketed(b.tensor.spec().shape),
                                 bracketed(out.shape)));
  }
  const bool k_first = b_has_k_first(reader, b.tensor.spec(), n, k, batch);
  reading.out = reshaped(std::move(reading.out), batched(m, n));
  reading.add(std::move(a), batched(m, k));
  reading.add(k_first ? transposed(b.tensor) : std::move(b.tensor), batched(n, k));
  for (const std::string operand : {"a", "b"}) {
    if (!reader.has("scale_" + operand)) continue;
    reading.add_scales(reading.signature.tensor("scale_" + operand), reading.problem.input(operand).spec(),
                       operand == "b" && k_first);
  }
  reading.add_scalar("alpha");
  if (reader.has("c")) {
    Tensor c = reader.input("c");
    if (!spreads(c.spec()) || c.spec().rows() != m || c.spec().columns() != n)
      require_shape(c, out.shape, "the shape of out");
    reading.add(std::move(c), batched(m, n));
  }
  if (reader.has("bias")) {
    Tensor bias = reader.input("bias");
    if (bias.size() != n || bias.spec().columns() != n) require_shape(bias, {n}, "one value for each column");
    reading.add(std::move(bias), {n});
  }
  reading.add_scalar("scale_out");
}

}  // namespace

Operation describe_matmul() {
  return {.signature =
              {.name = "matmul",
               .aliases = {"gemm", "mm", "bmm", "scaled-mm", "-scaled-mm"},
               .tensors = {{"a", Purpose::operand, {kBatch, kM, kK}, Presence::required, {"mat1", "lhs"}},
                           {.name = "b",
                            .purpose = Purpose::operand,
                            .axes = {kBatch, kN, kK},
                            .aliases = {"mat2", "rhs"},
                            .takes_codebook = true},
                           {"scale_a",
                            Purpose::scale,
                            {kBatch, kM, kK},
                            Presence::optional,
                            {"a_scale", "a_scales", "scales_a", "scalea", "sa"},
                            "a",
                            "block_a"},
                           {"scale_b",
                            Purpose::scale,
                            {kBatch, kN, kK},
                            Presence::optional,
                            {"b_scale", "b_scales", "scales_b", "scaleb", "sb", "absmax"},
                            "b",
                            "block_b"},
                           {"alpha", Purpose::factor, {}, Presence::feature},
                           {"c", Purpose::addend, {kBatch, kM, kN}, Presence::feature},
                           {"bias", Purpose::addend, {kN}, Presence::feature},
                           {"scale_out", Purpose::factor, {}, Presence::feature},
                           out_role({kBatch, kM, kN})},
               .attributes =
                   with_rounding({{"block_a", AttributeKind::block}, {"block_b", AttributeKind::block}})},
          .add_cases = add_matmul_cases,
          .judge = judge_matmul,
          .compute = compute_matmul,
          .recognize = has_two_operands,
          .read = read_matmul,
          .compute_on_model = compute_matmul_on_model,
          .uses_accumulator = true,
          .settings = {"b_layout"},
          .selections = {{"rocke", "matmul/*/rocke-*"}}};
}

}  // namespace fpconform
