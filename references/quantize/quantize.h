#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// The s of an MX scale 2^s, from -127 to 127, for a block whose largest magnitude is finite.
int mx_scale_exponent(double largest, const Format& element, ScaleRule rule);

Verdict judge_quantize(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
void compute_quantize(const Problem& problem, Outputs& outputs);

Verdict judge_transpose_quantize(const Problem& problem, const Outputs& outputs,
                                 const Declaration& declaration);
void compute_transpose_quantize(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
