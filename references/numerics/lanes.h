#pragma once

// The loops that need particular vector instructions. Each runs on the best set that the processor
// has, and gives the same bits on all.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace fpconform::lanes {

// Of the instruction set that runs.
int vector_bytes();

// The least and the greatest of one or more 32-bit words.
std::pair<uint32_t, uint32_t> extremes(std::span<const std::byte> words);

// Their count is a multiple of 16.
void count_from(uint32_t first, std::span<uint32_t> words);

// The entries of a table at the low bits of each code.
inline constexpr size_t kTableSize = 16;
void look_up(const float* table, const std::byte* codes, int64_t count, float* values);

// A signed format whose finite values f16 holds, but for a power of two.
struct HalfLike {
  int bytes;
  int shift;  // from its fraction to that of f16
  int32_t sign_mask;
  int32_t max_code;
  int32_t lone_nan;  // or -1
  float factor;
};

// Decodes whole vectors until it meets a code that is not finite. Returns how many codes it has decoded.
int64_t decode_finite(const HalfLike& format, const std::byte* codes, int64_t count, float* values);

// Of dense rows of 32-bit words. Each column becomes a row, and those lie `stride` words apart.
void transpose(const void* from, int64_t rows, int64_t columns, void* to, int64_t stride);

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

inline constexpr int64_t kRoundedRows = 4;

// Some rows of A, each against kChainColumns rows of B. Those of the same B are neighbours.
struct RoundedChains {
  std::array<const float*, kRoundedRows> a;
  std::array<const float*, kRoundedRows> b;  // [position][stride]
  int64_t stride;
  std::span<const int64_t> positions;
  double dither;    // a factor of each term
  double splitter;  // 2^(the bits of float64 that a sum drops) + 1
};

// Adds term after term, and rounds each sum to nearest. `sums` is [kRoundedRows][kChainColumns].
void run_rounded_chains(const RoundedChains& chains, double* sums);

}  // namespace fpconform::lanes
