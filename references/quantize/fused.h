#pragma once

// RMSNorm, or SiLU-and-mul, and then a quantizer. docs/operations.md defines them.

#include "references/check/reference.h"

namespace fpconform {

// What gets quantized, in f32 and in the shape of `out`, without any 16-bit rounding on the way.
Tensor fused_values(const Problem& problem);

MakeReference fused_quantize_reference;
void compute_fused_quantize(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
