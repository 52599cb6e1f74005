#pragma once

#include "backends/cpu/arithmetic.h"
#include "backends/support/call.h"

namespace fpconform::cpu {

void convert(const backend::Call& call);
void convert_stochastically(const backend::Call& call);
void elementwise(const backend::Call& call, Pointwise function);
void dequantize(const backend::Call& call);
void quantize(const backend::Call& call);
void transpose_quantize(const backend::Call& call);
void matmul(const backend::Call& call);
void attention(const backend::Call& call);

}  // namespace fpconform::cpu
