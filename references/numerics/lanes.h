#pragma once

// The loops that a compiler does not vectorize well from plain code: they need shuffles or conversions from
// f16, keep many sums in registers, or set the pace of a sweep. They are written with Highway, and each gives
// the same bits on every instruction set. Any other loop belongs in vectorized(), where it needs no dialect.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace fpconform::lanes {

// Returns the width of the vectors that Highway has chosen.
int vector_bytes();

// Returns the least and the greatest of one or more 32-bit words.
std::pair<uint32_t, uint32_t> extremes(std::span<const std::byte> words);

// Writes the entries of a table at the low bits of each code.
inline constexpr size_t kTableSize = 16;
void look_up(const float* table, const std::byte* codes, int64_t count, float* values);

// A signed format each of whose finite values is one of f16 times `factor`, a power of two.
struct HalfLike {
  int bytes;
  int shift;  // from its fraction to that of f16
  int32_t sign_mask;
  int32_t max_code;
  int32_t lone_nan;  // the code of a NaN that stands in place of -0, or else -1
  float factor;
};

// Decodes whole vectors until it meets a code that is not finite. Returns how many codes it has decoded.
int64_t decode_finite(const HalfLike& format, const std::byte* codes, int64_t count, float* values);

// Transposes dense rows of 32-bit words. Each column becomes a row, and those lie `stride` words apart.
// Unlike copy_strided, which takes any width and layout, it is quick enough to stand before every product.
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

// Rounds values of f32 to nearest-even.
void round_to_narrow(const NarrowFormat& format, const std::byte* values, std::byte* codes, int64_t count);

inline constexpr int64_t kChainColumns = 16;

// Holds one row of A and kChainColumns rows of B. A power is 2^(stored exponent), or 0 for a zero.
struct NarrowChain {
  const float* a;  // [count]
  const float* a_powers;
  const float* b;  // [count][kChainColumns]
  const float* b_powers;
  int64_t count;
  int terms;  // the products that one step adds
  int bits;   // the fraction bits that alignment and the result keep; at most 16
};

// Adds the products of finite FP8 operands to `sums`, as one of NVIDIA's narrow units does.
void run_narrow_chain(const NarrowChain& chain, float* sums);

inline constexpr int64_t kRoundedRows = 4;

// Pairs each of some rows of A with kChainColumns rows of B. Pairs that share their B are neighbours.
struct RoundedChains {
  std::array<const float*, kRoundedRows> a;
  std::array<const float*, kRoundedRows> b;  // [position][stride]
  int64_t stride;
  std::span<const int64_t> positions;
  double dither;    // each term is multiplied by it
  double splitter;  // 2^(the bits of float64 that a sum drops) + 1
};

// Adds term after term, and rounds each sum to nearest. `sums` is [kRoundedRows][kChainColumns].
void run_rounded_chains(const RoundedChains& chains, double* sums);

}  // namespace fpconform::lanes
