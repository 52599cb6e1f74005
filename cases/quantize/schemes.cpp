#include "cases/quantize/schemes.h"

#include <cmath>

#include "framework/error.h"

namespace fpconform {
namespace {

// Fills in a scale for each block of `x`, whose largest magnitude becomes `top`, or in odd parts 4 times
// that.
void calibrate(const Tensor& x, const Block& block, double top, int part, Tensor& scales) {
  std::vector<double> largest(static_cast<size_t>(scales.size()), 0x1p-100);
  const int64_t columns = x.spec().columns();
  for (int64_t i = 0; i < x.size(); ++i) {
    double& of_block = largest[static_cast<size_t>(block.scale_index(x.spec(), i / columns, i % columns))];
    if (std::isfinite(x.value(i))) of_block = std::max(of_block, std::fabs(x.value(i)));
  }
  const double least = power_of_two(scales.format().min_exponent());
  for (int64_t i = 0; i < scales.size(); ++i)
    store(scales, i, std::max(largest[static_cast<size_t>(i)] / top * (part % 2 == 0 ? 1 : 0.25), least));
}

std::optional<ScaleRule> take_rule(SchemeWords& words) {
  using enum ScaleRule;
  for (const ScaleRule rule : {given, floor, ceil, rceil, even, range}) {
    if (words.take(name_of(rule))) return rule;
  }
  return std::nullopt;
}

}  // namespace

Shape Scheme::usual_shape() const {
  if (block.rows == kWhole) return {16, 32};
  if (block.columns == kWhole) return {64, 128};
  const int64_t rows = block.columns > 128 ? 16 : 32;
  const int64_t columns = tensor_scale == TensorScale::none ? 256 : 128;
  return {std::max(rows, 2 * block.rows), std::max(columns, 2 * block.columns)};
}

int Scheme::reach(const Format& element) const {
  const Format& range = tensor_scale == TensorScale::none ? *scale : kF32;
  return std::max(std::min(range.max_exponent(), -range.min_exponent() - element.max_exponent()) - 4, 0);
}

void recalibrate(Problem& problem, const Scheme& scheme, const Tensor& values) {
  Problem fresh;
  add_quantizer(fresh, scheme, *problem.find_output("out")->format, values, 0);
  for (const Tensor& given : fresh.inputs)
    std::ranges::copy(given.bytes(), problem.input(given.spec().name).bytes().begin());
}

Scheme parse_scheme(std::string_view name, const Format& element) {
  using enum ScaleRule;
  require_element("the element", element);
  SchemeWords words(name, "BLOCK[-FORMAT][-twolevel][-floor|-ceil|-rceil|-even|-range|-given|-given-zero]");
  const NamedScales scales = words.take_scales();
  const std::optional<ScaleRule> rule = take_rule(words);
  const bool is_power = scales.format == &kE8m0;
  Scheme scheme{scales.block, rule.value_or(is_power ? rceil : amax),
                scales.format == nullptr ? &kF32 : scales.format};
  scheme.has_given_zero = rule == given && words.take("zero");
  words.finish();

  if (!rule && name.starts_with("mx"))
    throw UsageError(
        "MX quantizers differ in their scale rule: add -floor, which is OCP's, -ceil, -rceil or -even");
  if (rule != given && is_power != contains(std::array{floor, ceil, rceil, even}, scheme.rule))
    throw UsageError(
        "e8m0 scales go with the rules floor, ceil, rceil and even, and those rules with no others");
  if (rule == range || scheme.has_given_zero)
    require_format(element.is_whole(), "the element", element, "a plain integer to have zero points");
  if (!scales.is_two_level) return scheme;
  require_signed_float("the element under two levels of scales", element);
  // Only the second level can be given.
  scheme.tensor_scale = rule == given ? TensorScale::given : TensorScale::chosen;
  scheme.rule = amax;
  return scheme;
}

std::vector<std::string> usual_quantizers(const Formats& formats) {
  const Format& element = *formats[1];
  if (element.is_whole() && element.sign_bits == 0) return {"tensor-range", "row-range"};
  if (element.is_whole()) return {"tensor", "row", "1x32"};
  if (element.is_integer() || element.bits() < 8) return {"mx32-floor"};
  return {"tensor", "tensor-given", "row", "1x128", "mx32-floor"};
}

void add_quantizer(Problem& problem, const Scheme& scheme, const Format& element, const Tensor& values,
                   int part) {
  const Shape& shape = values.spec().shape;
  const Block block = resolved(scheme.block, shape);
  const Shape grid = block.grid(shape);
  problem.attributes.insert({{"block", block.text()}, {"scale_rule", std::string(name_of(scheme.rule))}});
  problem.add_out({&element, Rounding::nearest_even, Overflow::saturate}, shape);
  const int64_t codes = element.code_count();
  const double top = scheme.has_given_zero ? (static_cast<double>(codes) / 2) - 1 : max_value(element);
  if (scheme.rule == ScaleRule::given) {
    calibrate(values, block, top, part, problem.add_input("scale", *scheme.scale, grid));
  } else {
    problem.add_output("scale", *scheme.scale, grid);
  }
  if (scheme.rule == ScaleRule::range) problem.add_output("zero", kI32, grid);
  if (scheme.has_given_zero) {
    // A zero point lies off the middle of the range, for bytes by an odd number in every other part and
    // block.
    Tensor& zeros = problem.add_input("zero", kI32, grid);
    for (int64_t i = 0; i < zeros.size(); ++i) {
      const int64_t above_least = (108 + (13 * ((part + i) % 4))) * codes / 256;
      store(zeros, i, min_value(element) + static_cast<double>(above_least));
    }
  }
  if (scheme.tensor_scale == TensorScale::chosen) problem.add_output("tensor_scale", kF32, {1});
  if (scheme.tensor_scale == TensorScale::given) {
    calibrate(values, resolved({kWhole, kWhole}, shape), top * max_value(*scheme.scale), part,
              problem.add_input("tensor_scale", kF32, {1}));
  }
}

}  // namespace fpconform
