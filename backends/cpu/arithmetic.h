#pragma once

// Vector arithmetic on f32.

#include <array>
#include <cstdint>

namespace fpconform::cpu {

enum class Pointwise : uint8_t {
  add,
  sub,
  mul,
  div,
  sqrt,
  fma,
  min,
  max,
  neg,
  abs,
  relu,
  exp,
  tanh,
  silu,
  gelu_erf,
  gelu_tanh,
  rsqrt,
};

// What a thread works on at once: a whole number of vectors that stays in the first-level cache.
inline constexpr int64_t kChunkSize = 1024;
using Chunk = std::array<float, kChunkSize>;

// The result replaces the first `count` values of operands[0].
void apply(Pointwise function, std::array<Chunk, 3>& operands, int64_t count);

void multiply(float* values, int64_t count, float factor);
void add(float* values, int64_t count, float addend);
void divide(float* values, int64_t count, float divisor);

float sum_of_squares(const float* values, int64_t count);

// The bits of the largest magnitude. As integers, NaNs are above infinity, so they are never lost.
uint32_t largest_bits(const float* values, int64_t count);

}  // namespace fpconform::cpu
