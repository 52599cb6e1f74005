#pragma once

#include <functional>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"
#include "references/numerics/real_range.h"

namespace fpconform {

// The s of an MX scale 2^s, from -127 to 127, for a block whose largest magnitude is finite.
int mx_scale_exponent(double largest, const Format& element, ScaleRule rule);

Verdict judge_quantize(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
// For a kernel that computes what it quantizes. Each range is NaN or finite, or else any value is right.
// In the rows marked in `may_overflow`, which may be empty, any value may also be NaN. `describe` gives the
// inputs behind one.
Verdict judge_quantized_ranges(const Problem& problem, std::span<const RealRange> values,
                               const std::vector<bool>& may_overflow,
                               const std::function<std::vector<Element>(int64_t index)>& describe,
                               const Outputs& outputs, const Declaration& declaration);
void compute_quantize(const Problem& problem, Outputs& outputs);

Verdict judge_transpose_quantize(const Problem& problem, const Outputs& outputs,
                                 const Declaration& declaration);
void compute_transpose_quantize(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
