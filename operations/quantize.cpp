// Quantizing along rows or along columns, its reverse, and quantizing what a kernel has just computed.

#include <fmt/format.h>

#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/reading.h"
#include "references/dequantize.h"
#include "references/quantize/fused.h"
#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

bool has_scaled_input(const DumpReader& reader) { return reader.has("x") && reader.has("scale"); }

bool widens_scaled_input(const DumpReader& reader) {
  return has_scaled_input(reader) && is_narrow(reader.format_of("x")) && !is_narrow(reader.format_of("out"));
}

bool turns_scaled_input(const DumpReader& reader) {
  if (!has_scaled_input(reader) || !is_narrow(reader.format_of("out"))) return false;
  const TensorSpec x{.shape = reader.shape_of("x")};
  const TensorSpec out{.shape = reader.shape_of("out")};
  return x.shape.size() > 1 && out.shape.size() > 1 && x.rows() != x.columns() && x.rows() == out.columns() &&
         x.columns() == out.rows();
}

void check_elements(const Reading& reading) {
  const std::string elements(reading.signature.tensor("scale").scaled);
  const Format* const format = reading.reader.format_of(elements);
  if (format != nullptr && !format->is_codebook() &&
      (format->bits() > 8 || (format->sign_bits == 0 && !format->is_integer()))) {
    throw UsageError(fmt::format("{} is {}, but {} needs FP8, FP6, FP4 or integers of up to 8 bits there",
                                 elements, format->name, reading.problem.op));
  }
}

void check_chosen_scales(const Reading& reading) {
  const Output* const chosen = find_output(reading.chosen, "scale");
  if (chosen == nullptr) return;
  const std::string& rule = reading.problem.attribute("scale_rule");
  if ((rule != name_of(ScaleRule::amax) && rule != name_of(ScaleRule::range)) !=
      (&chosen->tensor.format() == &kE8m0)) {
    throw UsageError(fmt::format(
        "scale is {}, which the rule {} does not give: E8M0 goes with floor, ceil, rceil and even",
        chosen->tensor.format().name, rule));
  }
  if (reading.out.tensor.format().is_integer() && reading.reader.has("tensor_scale"))
    throw UsageError("integers have one level of scales, so tensor_scale has no part here");
}

void read_scaled_conversion(Reading& reading) {
  check_elements(reading);
  reading.read_by_signature();
  check_chosen_scales(reading);
}

bool has_norm_weight(const DumpReader& reader) {
  return has_scaled_input(reader) && reader.has("weight") && reader.has("epsilon");
}

bool halves_scaled_input(const DumpReader& reader) {
  // Pairs of FP4 in bare bytes halve a row too.
  if (!has_scaled_input(reader) || !is_narrow(reader.format_of("out")) || reader.shape_of("x").empty())
    return false;
  if (reader.format_of("out") == nullptr && reader.dtype_of("out") != "i8") return false;
  Shape doubled = reader.shape_of("out");
  if (!doubled.empty()) doubled.back() *= reader.format_name("out").ends_with("x2") ? 4 : 2;
  return doubled == reader.shape_of("x");
}

// Any axes before the last are rows.
void read_fused(Reading& reading, int64_t inputs_per_output) {
  check_elements(reading);
  const TensorSpec stored = reading.out.tensor.spec();
  const Shape shape = as_batch(stored);
  reading.out = reshaped(std::move(reading.out), shape);
  const auto widened = [&](Shape each) {
    each.back() *= inputs_per_output;
    return each;
  };
  Tensor x = reading.reader.input("x");
  require_shape(x, widened(stored.shape), "the shape of out");
  reading.add(std::move(x), widened(shape));
  reading.add_choices_and_scales();
  check_chosen_scales(reading);
}

void read_silu_mul(Reading& reading) { read_fused(reading, 2); }

void read_rmsnorm(Reading& reading) {
  DumpReader& reader = reading.reader;
  const Shape stored = reading.out.tensor.spec().shape;
  read_fused(reading, 1);
  const Shape& shape = reading.out.tensor.spec().shape;
  Tensor weight = reader.input("weight");
  if (weight.size() != shape.back()) require_shape(weight, {shape.back()}, "one value for each column");
  reading.add(std::move(weight), {shape.back()});
  if (!reader.has("epsilon"))
    throw UsageError("it has no tensor epsilon: give the number that is added to the mean of squares");
  reading.add_scalar("epsilon");
  if (reader.has("residual")) {
    Tensor residual = reader.input("residual");
    require_shape(residual, stored, "the shape of out");
    reading.add(std::move(residual), shape);
  }
  if (!reader.has("residual_out")) return;
  if (!reader.has("residual")) throw UsageError("residual_out needs the residual as it was before the call");
  Output sum = reader.load("residual_out");
  require_shape(sum.tensor, stored, "the shape of out");
  reading.add_output(reshaped(std::move(sum), shape));
}

TensorRole zero_role(std::string_view elements, bool may_be_chosen) {
  return {.name = "zero",
          .purpose = Purpose::zero_point,
          .axes = {kBatch, kM, kK},
          .presence = Presence::rare,
          .aliases = {"zero_point", "azp"},
          .scaled = elements,
          .block = "block",
          .may_be_chosen = may_be_chosen,
          .takes_integers = true};
}

Operation describe_fused(std::string_view name, AddCases* add_cases) {
  Operation operation = describe_quantize();
  operation.signature.name = name;
  operation.signature.is_rare = true;
  std::erase_if(operation.signature.tensors,
                [](const TensorRole& role) { return role.purpose == Purpose::zero_point; });
  std::erase(operation.signature.attributes[1].values, name_of(ScaleRule::range));
  operation.add_cases = add_cases;
  operation.reference = fused_quantize_reference;
  operation.compute = compute_fused_quantize;
  operation.quantized_values = fused_values;
  return operation;
}

}  // namespace

Operation describe_quantize() {
  Operation operation{.signature = {.name = "quantize",
                                    .tensors = {x_role(),
                                                {.name = "scale",
                                                 .purpose = Purpose::scale,
                                                 .axes = {kBatch, kM, kK},
                                                 .aliases = {"scales"},
                                                 .scaled = "out",
                                                 .block = "block",
                                                 .may_be_chosen = true,
                                                 .given_when = {"scale_rule", "given"}},
                                                {.name = "tensor_scale",
                                                 .purpose = Purpose::factor,
                                                 .presence = Presence::optional,
                                                 .may_be_chosen = true},
                                                zero_role("out", true),
                                                out_role({kBatch, kM, kK})},
                                    .attributes = with_rounding(
                                        {{"block", AttributeKind::block},
                                         {"scale_rule",
                                          AttributeKind::choice,
                                          {"amax", "floor", "ceil", "rceil", "even", "given", "range"},
                                          "how the scales were chosen is not known"}}),
                                    .is_rare = false},
                      .add_cases = add_quantize_cases,
                      .reference = quantize_reference,
                      .compute = compute_quantize,
                      .recognize = has_scaled_input,
                      .read = read_scaled_conversion,
                      .quantized_values = [](const Problem& problem) { return problem.input("x"); }};
  take_integers(operation.signature, {"out"});
  return operation;
}

Operation describe_rmsnorm_quantize() {
  Operation operation = describe_fused("rmsnorm-quantize", add_rmsnorm_quantize_cases);
  std::vector<TensorRole>& tensors = operation.signature.tensors;
  tensors.insert(tensors.begin() + 1, {{"weight", Purpose::parameter, {kK}, Presence::required, {"gamma"}},
                                       {"epsilon", Purpose::parameter, {}, Presence::required, {"eps"}},
                                       {"residual", Purpose::operand, {kBatch, kM, kK}, Presence::rare}});
  tensors.push_back({"residual_out", Purpose::result, {kBatch, kM, kK}, Presence::optional});
  operation.recognize = has_norm_weight;
  operation.read = read_rmsnorm;
  return operation;
}

Operation describe_silu_mul_quantize() {
  Operation operation = describe_fused("silu-mul-quantize", add_silu_mul_quantize_cases);
  TensorRole& x = operation.signature.tensors.front();
  x.axes.back() = {"2K", AxisKind::k};
  x.fixes = {AxisKind::k};
  operation.recognize = halves_scaled_input;
  operation.read = read_silu_mul;
  return operation;
}

Operation describe_transpose_quantize() {
  Operation operation = describe_quantize();
  operation.signature.name = "transpose-quantize";
  operation.signature.is_rare = true;
  for (TensorRole& role : operation.signature.tensors) {
    if (role.name == "out" || role.scaled == "out") role.axes = {kBatch, kK, kM};
  }
  operation.add_cases = add_transpose_quantize_cases;
  operation.reference = transpose_quantize_reference;
  operation.compute = compute_transpose_quantize;
  operation.recognize = turns_scaled_input;
  operation.quantized_values = [](const Problem& problem) { return transposed(problem.input("x")); };
  return operation;
}

Operation describe_dequantize() {
  Operation operation{
      .signature =
          {.name = "dequantize",
           .tensors =
               {x_role(),
                {"scale", Purpose::scale, {kBatch, kM, kK}, Presence::required, {"scales"}, "x", "block"},
                {"tensor_scale", Purpose::factor, {}, Presence::optional},
                zero_role("x", false),
                out_role({kBatch, kM, kK})},
           .attributes = with_rounding({{"block", AttributeKind::block}}),
           .is_rare = false},
      .add_cases = add_dequantize_cases,
      .reference = dequantize_reference,
      .recognize = widens_scaled_input,
      .read = read_scaled_conversion};
  take_integers(operation.signature, {"x"});
  return operation;
}

}  // namespace fpconform
