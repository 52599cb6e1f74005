#include "operations/matmul_operands.h"

#include <fmt/format.h>

#include "files/scale_shapes.h"
#include "framework/error.h"
#include "operations/weights_in_words.h"
#include "references/matmul/nested_scales.h"

namespace fpconform {
namespace {

// With N = K, only the shape of b's scales can tell, and only if it is a grid that is not square. Most
// libraries store that as they store b.
bool square_b_has_k_first(DumpReader& reader, const TensorSpec& b, int64_t batch) {
  const TensorSpec scales{.shape = reader.has("scale_b") && reader.shape_of("scale_b").size() > 1
                                       ? reader.shape_of("scale_b")
                                       : Shape{1}};
  std::vector<ScaleReading> readings;
  if (scales.rows() > 1 && scales.columns() > 1 && scales.rows() != scales.columns())
    readings = scale_readings(scales.shape, {.shape = {batch, b.rows(), b.columns()}},
                              named_block(reader, "block_b"), {});
  if (readings.size() != 1)
    reader.ask(fmt::format("b is {}, which could be [N,K] or [K,N]", bracketed(b.shape)), "b_layout",
               {"nk", "kn"});
  const bool k_first = readings[0].transposed;
  reader.add_rival(
      {"b does not lie as its scales do", "b_layout", k_first ? "kn" : "nk", k_first ? "nk" : "kn"});
  return k_first;
}

// `is_by_rows` is true of weights in a form that only ever holds [N,K].
bool b_has_k_first(DumpReader& reader, const TensorSpec& b, const TensorSpec& wanted, bool is_by_rows) {
  const int64_t n = wanted.rows();
  const int64_t k = wanted.columns();
  const bool fits_nk = b.rows() == n && b.columns() == k;
  const bool fits_kn = b.rows() == k && b.columns() == n;
  const std::string named = reader.setting("b_layout");
  bool k_first = named.empty() ? !fits_nk : named == "kn";
  if (k_first ? !fits_kn : !fits_nk) {
    throw UsageError(fmt::format("b is {}, but a and out need {}", bracketed(b.shape),
                                 named.empty() ? bracketed({n, k}) + " or " + bracketed({k, n})
                                               : bracketed(k_first ? Shape{k, n} : Shape{n, k})));
  }
  if (!named.empty() || ((reader.is_canonical() || is_by_rows) && !k_first) || n * k == 1) return k_first;
  if (fits_nk && fits_kn) k_first = square_b_has_k_first(reader, b, wanted.matrices());
  reader.assume(k_first ? "b is [K,N]" : "b is [N,K]");
  return k_first;
}

// PyTorch's mat2 of FP4 is [K/2,N]. If N is K/2, that is also the shape of pairs in [N,K].
bool holds_pairs_with_k_first(DumpReader& reader, const TensorSpec& b, int64_t n, int64_t k) {
  if (!reader.format_name("b").ends_with("x2") || b.columns() != 2 * n || 2 * b.rows() != k) return false;
  const std::string named = reader.setting("b_layout");
  if (!named.empty()) return named == "kn";
  if (2 * n == k && !b.format->is_codebook())
    reader.ask(
        fmt::format("b is {} in pairs, which could be [N,K/2] or [K/2,N]", bracketed(reader.shape_of("b"))),
        "b_layout", {"nk", "kn"});
  return 2 * n != k;
}

// Unsigned bytes may be the bits of anything, unless something else is about integers.
bool is_about_integers(const Reading& reading, const std::string& operand) {
  return reading.reader.has("zero_" + operand) || (operand == "b" && reading.reader.has("offset_b")) ||
         reading.out.tensor.format().is_integer();
}

// PyTorch's mat2 is a transposed view, whose pairs lie along K, its first axis.
Tensor pairs_along_first_axis(const Tensor& loaded, int64_t n, int64_t k) {
  Shape shape = loaded.spec().shape;
  shape.end()[-2] = n;
  shape.back() = k;
  Tensor b({"b", &loaded.format(), shape});
  for (int64_t i = 0; i < b.size(); ++i)
    b.set_code(i, loaded.code((i / (n * k) * n * k) + (i % k / 2 * 2 * n) + (i / k % n * 2) + (i % 2)));
  return b;
}

// Returns whether it was stored with K first.
bool add_elements_of_b(Reading& reading, const Shape& shape) {
  DumpReader& reader = reading.reader;
  const TensorSpec wanted{.shape = shape};
  const int64_t n = wanted.rows();
  const int64_t k = wanted.columns();
  const Format* const bare =
      reader.has("scales_and_zeros") ? &kU4 : reading.integers_in("b", is_about_integers(reading, "b"));
  Tensor b = reader.input("b", bare);
  const TensorSpec stored = b.spec();
  // bitsandbytes keeps its weights as one list, and MatMulNBits as [N, blocks, elements].
  const bool is_list = stored.format->is_codebook()
                           ? stored.columns() <= 2
                           : stored.format->is_integer() && stored.shape.size() == 3 && shape.size() == 2 &&
                                 stored.shape[0] == n;
  const bool is_whole_list = is_list && stored.size() == n * k;
  if (is_whole_list) b = reshaped({std::move(b)}, {n, k}).tensor;
  if (b.spec().matrices() != 1 && b.spec().matrices() != wanted.matrices())
    throw UsageError(
        fmt::format("b is {}, but a and out need {}", bracketed(stored.shape), bracketed(shape)));
  if (holds_pairs_with_k_first(reader, stored, n, k)) {
    reader.assume("b is [K,N], in pairs along K");
    reading.add(pairs_along_first_axis(b, n, k), shape);
    return true;
  }
  const bool k_first =
      b_has_k_first(reader, b.spec(), wanted,
                    is_whole_list || stored.format->is_codebook() || reader.has("scales_and_zeros"));
  reading.add(k_first ? transposed(b) : std::move(b), shape);
  return k_first;
}

// As _weight_int4pack_mm takes them: [groups, N, 2], and a weight is (b - 8) * scale + offset.
void add_scales_and_zeros(Reading& reading) {
  Problem& problem = reading.problem;
  const Tensor both = reading.reader.input("scales_and_zeros");
  const TensorSpec b = problem.input("b").spec();
  const int64_t groups = both.spec().matrices();
  if (b.format != &kU4 || b.shape.size() != 2 || both.spec().shape != Shape{groups, b.rows(), 2} ||
      b.columns() % groups != 0) {
    throw UsageError(
        fmt::format("scales_and_zeros is {}, but needs [groups,N,2] and weights [N,K] from 0 to 15, as they "
                    "were before packing",
                    bracketed(both.spec().shape)));
  }
  reading.fix_block("block_b", {1, b.columns() / groups});
  Tensor& scales = problem.add_input("scale_b", both.format(), {b.rows(), groups});
  Tensor& offsets = problem.add_input("offset_b", both.format(), {b.rows(), groups});
  Tensor& zeros = problem.add_input("zero_b", kU4, {b.rows(), groups});
  for (int64_t i = 0; i < scales.size(); ++i) {
    const int64_t pair = 2 * ((i % groups * b.rows()) + (i / groups));
    scales.set_code(i, both.code(pair));
    offsets.set_code(i, both.code(pair + 1));
    zeros.set_code(i, 8);
  }
}

void add_nested_scales(Reading& reading, const TensorSpec& b) {
  DumpReader& reader = reading.reader;
  Output indices{reader.input("scale_b", &kU8)};
  if (&indices.tensor.format() != &kU8 || !b.format->is_codebook() || indices.tensor.size() % b.rows() != 0)
    throw UsageError("with nested_code, b is nf4 or bnbfp4, and scale_b holds a byte for each of its blocks");
  const int64_t count = indices.tensor.size();
  indices = reshaped(std::move(indices), {b.rows(), count / b.rows()});
  reading.problem.inputs.push_back(
      read_scales(reader, std::move(indices), b, "block_b", {.is_certain = true}, reading.problem).tensor);
  for (const auto& [name, size] :
       {std::pair{"nested_code", int64_t{256}}, {"nested_absmax", ceil_div(count, kNestedBlock)}}) {
    Tensor tensor = reader.input(name);
    require_shape(tensor, {size}, fmt::format("{} scales in blocks of {}", count, kNestedBlock));
    reading.add(std::move(tensor), {size});
  }
  if (b.matrices() != 1) throw UsageError("nested scales are for one matrix of weights");
  reading.add_scalar("nested_offset");
}

}  // namespace

std::vector<TensorRole> operand_roles(Axis items) {
  const auto per_block = [&](std::string_view name, Purpose purpose, bool is_of_a,
                             std::vector<std::string_view> aliases) {
    return TensorRole{.name = name,
                      .purpose = purpose,
                      .axes = {items, is_of_a ? kM : kN, kK},
                      .presence = purpose == Purpose::scale ? Presence::optional : Presence::rare,
                      .aliases = std::move(aliases),
                      .scaled = is_of_a ? "a" : "b",
                      .block = is_of_a ? "block_a" : "block_b",
                      .takes_integers = name.starts_with("zero")};
  };
  return {{.name = "a",
           .purpose = Purpose::operand,
           .axes = {items, kM, kK},
           .aliases = {"mat1", "lhs"},
           .takes_integers = true},
          {.name = "b",
           .purpose = Purpose::operand,
           .axes = {items, kN, kK},
           .aliases = {"mat2", "rhs", "qweight"},
           .takes_codebook = true,
           .takes_integers = true},
          per_block("scale_a", Purpose::scale, true, {"a_scale", "a_scales", "scales_a", "scalea", "sa"}),
          per_block("scale_b", Purpose::scale, false,
                    {"b_scale", "b_scales", "scales_b", "scaleb", "sb", "absmax"}),
          per_block("zero_a", Purpose::zero_point, true, {"a_zero_point", "azp"}),
          per_block("zero_b", Purpose::zero_point, false, {"b_zero_point", "zero_points", "qzeros"}),
          per_block("offset_b", Purpose::zero_point, false, {"biases"})};
}

Tensor read_activations(Reading& reading) {
  return reading.reader.input("a", reading.integers_in("a", is_about_integers(reading, "a")));
}

void add_weights(Reading& reading, Tensor& a, const Shape& shape) {
  DumpReader& reader = reading.reader;
  const std::string layout = reader.setting("b_layout");
  if (!layout.empty() && parse_choice("b_layout", layout, {"nk", "kn", "gptq", "gptq-v2", "awq"}) > 1)
    return add_weights_in_words(reading, a, shape, parse<Layout>("b_layout", layout));
  if (reader.dtype_of("b") == "i32" && reader.format_of("b") == nullptr && !reader.has("scales_and_zeros"))
    reader.ask("b holds 32-bit words", "b_layout", {"gptq", "gptq-v2", "awq"});
  const bool k_first = add_elements_of_b(reading, shape);
  const TensorSpec b = reading.problem.input("b").spec();
  if (b.format->is_codebook() && a.format().bits() < 16)
    throw UsageError("with 4-bit weights, a must be bf16, f16 or f32");
  if (reader.has("scales_and_zeros")) return add_scales_and_zeros(reading);
  if (reader.has("nested_code") && reading.signature.find_tensor("nested_code") != nullptr)
    return add_nested_scales(reading, b);
  if (reader.has("scale_b")) reading.add_scales(reading.signature.tensor("scale_b"), b, k_first);
  if (reader.has("offset_b") && !reader.has("scale_b")) throw UsageError("offset_b needs scale_b");
  for (const char* name : {"zero_b", "offset_b"}) reading.add_zero_points(name, b, k_first);
}

void add_scales_of_a(Reading& reading, const TensorSpec& data) {
  if (reading.reader.has("scale_a")) reading.add_scales(reading.signature.tensor("scale_a"), data);
  reading.add_zero_points("zero_a", data);
}

void check_integer_sums(const Reading& reading) {
  const Format& out = reading.out.tensor.format();
  if (out.is_integer() && &out != &kI32)
    throw UsageError(fmt::format("out is {}, but a sum of integers is i32", out.name));
  for (const Tensor& input : reading.problem.inputs) {
    const TensorSpec& spec = input.spec();
    const Purpose purpose = reading.signature.tensor(spec.name).purpose;
    if (purpose == Purpose::operand && spec.format->is_integer() && spec.format->bits() > 8)
      throw UsageError(
          fmt::format("{} is {}, but integer operands have up to 8 bits", spec.name, spec.format->name));
    if (spec.name == "scale_b" && spec.format->is_integer() && !has_nested_scales(reading.problem))
      throw UsageError("scale_b holds integers, which only go with nested_code");
    if (out.is_integer() && (!spec.format->is_whole() || spec.name == "routing_weights"))
      throw UsageError(fmt::format("out is i32, so it takes no scales and only integers, but {} is {}",
                                   spec.name, spec.format->name));
  }
}

}  // namespace fpconform
