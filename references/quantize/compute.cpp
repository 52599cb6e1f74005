#include <cmath>

#include "references/numerics/rounding.h"
#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

// A scale that is no power of two stays a normal number, so that it can be divided by.
Code scale_code(double largest, double divisor, const Format& format) {
  if (!std::isfinite(largest)) return format.nan_code();
  return nearest_code(std::max(largest / divisor, power_of_two(format.min_exponent())), format);
}

// For the rule `range`, stretched to 0.
void choose_from_ranges(const Tensor& x, const Block& block, const Format& element, Tensor& scales,
                        Tensor& zeros) {
  std::vector<RealRange> ranges(static_cast<size_t>(scales.size()));
  for (int64_t i = 0; i < x.size(); ++i) {
    RealRange& range = ranges[block.scale_index(x.spec(), i / x.spec().columns(), i % x.spec().columns())];
    range = {std::min(range.low, x.value(i)),
             std::isnan(x.value(i)) ? kInfinity : std::max(range.high, x.value(i))};
  }
  for (int64_t i = 0; i < scales.size(); ++i) {
    scales.set_code(i, scale_code(ranges[i].high - ranges[i].low,
                                  static_cast<double>(element.code_count() - 1), scales.format()));
    zeros.set_code(i,
                   rounded_code(min_value(element) - (ranges[i].low / scales.value(i)), {&zeros.format()}));
  }
}

}  // namespace

void compute_quantize(const Problem& problem, Outputs& outputs) {
  const auto tensor = [&](std::string_view name) -> Tensor& { return output(outputs, name).tensor; };
  const Tensor& x = problem.input("x");
  const Block block = problem.block("block");
  const Encoding encoding = problem.out_encoding();
  const auto rule = parse<ScaleRule>("scale_rule", problem.attribute("scale_rule"));
  const int64_t columns = x.spec().columns();
  const auto block_of = [&](int64_t i) { return block.scale_index(x.spec(), i / columns, i % columns); };
  const Tensor& scales = rule == ScaleRule::given ? problem.input("scale") : tensor("scale");

  std::vector<double> largest(static_cast<size_t>(scales.size()));
  for (int64_t i = 0; i < x.size(); ++i) {
    double& amax = largest[static_cast<size_t>(block_of(i))];
    amax = std::isnan(x.value(i)) ? kInfinity : std::max(amax, std::fabs(x.value(i)));
  }
  const double top = max_value(*encoding.format);
  const Tensor* second_level = problem.find_input("tensor_scale");
  if (find_output(outputs, "tensor_scale") != nullptr) {
    Tensor* const chosen = &tensor("tensor_scale");
    chosen->set_code(0, scale_code(std::ranges::max(largest), top * max_value(scales.format()), kF32));
    second_level = chosen;
  }
  const double tensor_scale = second_level == nullptr ? 1 : second_level->value(0);
  if (rule == ScaleRule::range)
    choose_from_ranges(x, block, *encoding.format, tensor("scale"), tensor("zero"));
  for (int64_t i = 0; rule != ScaleRule::given && rule != ScaleRule::range && i < scales.size(); ++i) {
    const double amax = std::isfinite(tensor_scale) ? largest[static_cast<size_t>(i)] : kInfinity;
    const bool by_exponent = rule != ScaleRule::amax && std::isfinite(amax);
    tensor("scale").set_code(
        i, by_exponent ? nearest_code(power_of_two(mx_scale_exponent(amax, *encoding.format, rule)), kE8m0)
                       : scale_code(amax, top * tensor_scale, scales.format()));
  }
  Tensor& out = tensor("out");
  const Tensor* const zeros = rule == ScaleRule::range ? &tensor("zero") : problem.find_input("zero");
  for (int64_t i = 0; i < x.size(); ++i) {
    double value = x.value(i) / (scales.value(block_of(i)) * tensor_scale);
    if (zeros != nullptr)
      value = decode(kI32, rounded_code(value, {&kI32, encoding.rounding})) + zeros->value(block_of(i));
    out.set_code(i, rounded_code(value, encoding));
  }
}

}  // namespace fpconform
