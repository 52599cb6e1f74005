#pragma once

#include <functional>
#include "references/check/reference.h"
#include "references/numerics/real_range.h"

namespace fpconform {

// Returns the s of an MX scale 2^s, from -127 to 127, for a block whose largest magnitude is finite.
int mx_scale_exponent(double largest, const Format& element, ScaleRule rule);

// What a quantizer rounds. A fused one computes it, and so it is known only within ranges.
struct QuantizedValues {
  // Returns the inputs behind one value.
  std::function<std::vector<Element>(int64_t index)> describe;
  // Each range is NaN or finite, or else any value is right. Without ranges, the values are those of x.
  std::vector<RealRange> ranges;
  // In the rows that are marked here, any value may also be NaN. It may be empty.
  std::vector<bool> may_overflow;
};

// Returns the references of the scales that the kernel chose, and of the elements under those scales.
std::vector<OutputReference> quantizer_outputs(const Problem& problem, QuantizedValues values,
                                               const Outputs& outputs, const Declaration& declaration);

MakeReference quantize_reference;
void compute_quantize(const Problem& problem, Outputs& outputs);

MakeReference transpose_quantize_reference;
void compute_transpose_quantize(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
