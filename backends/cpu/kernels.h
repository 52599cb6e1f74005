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
void paged_attention(const backend::Call& call);
void rmsnorm_quantize(const backend::Call& call);
void silu_mul_quantize(const backend::Call& call);

// Each group is one call of `multiply`, perhaps from several threads.
void grouped_matmul(const backend::Call& call,
                    const std::function<void(const backend::Call&)>& multiply = matmul);

// The kernel for the call's operation.
void run_kernel(const backend::Call& call);

}  // namespace fpconform::cpu
