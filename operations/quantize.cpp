// Quantizing along rows or along columns, and its reverse.

#include <fmt/format.h>

#include "framework/error.h"
#include "operations/descriptions.h"
#include "operations/reading.h"
#include "references/dequantize.h"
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

void read_scaled_conversion(Reading& reading) {
  const std::string elements(reading.signature.tensor("scale").scaled);
  const Format* const format = reading.reader.format_of(elements);
  if (format != nullptr && !format->is_codebook() && (format->bits() > 8 || format->sign_bits == 0)) {
    throw UsageError(fmt::format("{} is {}, but {} needs FP8, FP6 or FP4 there", elements, format->name,
                                 reading.problem.op));
  }
  reading.read_by_signature();
  const Output* const chosen = find_output(reading.chosen, "scale");
  if (chosen == nullptr) return;
  const std::string& rule = reading.problem.attribute("scale_rule");
  if ((rule != name_of(ScaleRule::amax)) != (&chosen->tensor.format() == &kE8m0)) {
    throw UsageError(fmt::format(
        "scale is {}, which the rule {} does not give: E8M0 goes with floor, ceil, rceil and even",
        chosen->tensor.format().name, rule));
  }
}

}  // namespace

Operation describe_quantize() {
  return {.signature = {.name = "quantize",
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
                                    out_role({kBatch, kM, kK})},
                        .attributes = with_rounding({{"block", AttributeKind::block},
                                                     {"scale_rule",
                                                      AttributeKind::choice,
                                                      {"amax", "floor", "ceil", "rceil", "even", "given"},
                                                      "how the scales were chosen is not known"}})},
          .add_cases = add_quantize_cases,
          .judge = judge_quantize,
          .compute = compute_quantize,
          .recognize = has_scaled_input,
          .read = read_scaled_conversion};
}

Operation describe_transpose_quantize() {
  Operation operation = describe_quantize();
  operation.signature.name = "transpose-quantize";
  for (TensorRole& role : operation.signature.tensors) {
    if (role.name == "out" || role.scaled == "out") role.axes = {kBatch, kK, kM};
  }
  operation.add_cases = add_transpose_quantize_cases;
  operation.judge = judge_transpose_quantize;
  operation.compute = compute_transpose_quantize;
  operation.recognize = turns_scaled_input;
  return operation;
}

Operation describe_dequantize() {
  return {.signature =
              {.name = "dequantize",
               .tensors =
                   {x_role(),
                    {"scale", Purpose::scale, {kBatch, kM, kK}, Presence::required, {"scales"}, "x", "block"},
                    {"tensor_scale", Purpose::factor, {}, Presence::optional},
                    out_role({kBatch, kM, kK})},
               .attributes = with_rounding({{"block", AttributeKind::block}})},
          .add_cases = add_dequantize_cases,
          .judge = judge_dequantize,
          .recognize = widens_scaled_input,
          .read = read_scaled_conversion};
}

}  // namespace fpconform
