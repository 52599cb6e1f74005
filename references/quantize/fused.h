#pragma once

// RMSNorm, or SiLU-and-mul, and then a quantizer. docs/operations.md defines them.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// What gets quantized, in f32 and in the shape of `out`, without any 16-bit rounding on the way.
Tensor fused_values(const Problem& problem);

Verdict judge_fused_quantize(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
void compute_fused_quantize(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
