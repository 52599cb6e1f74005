#include "cases/quantize/schemes.h"

#include <cmath>

namespace fpconform {
namespace {

double calibrated_scale(const Tensor& x, double top, int part) {
  double largest = 0x1p-100;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (std::isfinite(x.value(i))) largest = std::max(largest, std::fabs(x.value(i)));
  }
  return largest / top * (part % 2 == 0 ? 1 : 0.25);
}

}  // namespace

void add_quantizer(Problem& problem, const Scheme& scheme, const Format& element, const Tensor& values,
                   int part) {
  const Shape& shape = values.spec().shape;
  const Block block = resolved(scheme.block, shape);
  const Shape grid = block.grid(shape);
  problem.attributes.insert({{"block", block.text()}, {"scale_rule", std::string(name_of(scheme.rule))}});
  problem.add_out({&element, Rounding::nearest_even, Overflow::saturate}, shape);
  const double top = scheme.has_given_zero ? max_value(kI8) : max_value(element);
  if (scheme.rule == ScaleRule::given) {
    store(problem.add_input("scale", *scheme.scale, grid), 0, calibrated_scale(values, top, part));
  } else {
    problem.add_output("scale", *scheme.scale, grid);
  }
  if (scheme.rule == ScaleRule::range) problem.add_output("zero", kI32, grid);
  // Off the middle of the range, by an odd number in every other part.
  if (scheme.has_given_zero)
    store(problem.add_input("zero", kI32, grid), 0, min_value(element) + 108 + (13 * (part % 4)));
  if (scheme.tensor_scale == TensorScale::chosen) problem.add_output("tensor_scale", kF32, {1});
  if (scheme.tensor_scale == TensorScale::given)
    store(problem.add_input("tensor_scale", kF32, {1}), 0,
          calibrated_scale(values, top * max_value(*scheme.scale), part));
}

}  // namespace fpconform
