#pragma once

// The loops of the references that need vector instructions. Each runs on the best set that the processor
// has, and gives the same bits on all.

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace fpconform::lanes {

// The least and the greatest of one or more 32-bit words.
std::pair<uint32_t, uint32_t> extremes(std::span<const std::byte> words);

// A signed format of one byte, whose range lies well within that of f32.
struct NarrowFormat {
  int fraction_bits;
  int min_exponent;
  uint32_t max_code;
  uint32_t sign_mask;
  uint32_t negative_zero;
  // The codes for a positive and for a negative input.
  std::pair<uint32_t, uint32_t> overflow;  // infinities included
  uint32_t nan;
};

// From f32, to nearest-even.
void round_to_narrow(const NarrowFormat& format, const std::byte* values, std::byte* codes, int64_t count);

// Whole numbers below 2^kWeightBits. The products of kWeightStretch pairs of them fit 31 bits.
inline constexpr int kWeightBits = 12;
inline constexpr int64_t kWeightStretch = 128;
inline constexpr int64_t kWeightRows = 4;
inline constexpr int64_t kWeightColumns = 32;

// All three extents are multiples of the constants above.
struct WeightProduct {
  const int16_t* a;  // [rows][depth]
  const int16_t* b;  // [columns][depth]
  float* sums;       // [rows][columns]
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// Adds a times b transposed to the sums, with two roundings for each stretch.
void add_weight_product(const WeightProduct& product);

inline constexpr int64_t kChainColumns = 16;

// One row of A against kChainColumns rows of B. A power is 2^(stored exponent), or 0 for a zero.
struct NarrowChain {
  const float* a;  // [count]
  const float* a_powers;
  const float* b;  // [count][kChainColumns]
  const float* b_powers;
  int64_t count;
  int terms;
  int bits;  // of the alignment and of the result; at most 16
};

// What one of NVIDIA's narrow units makes of finite FP8 operands, going on from `sums`.
void run_narrow_chain(const NarrowChain& chain, float* sums);

}  // namespace fpconform::lanes
