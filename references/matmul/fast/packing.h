#pragma once

// Turns the rows of a tile into the operands of the three products in BulkSums: values, weights and squares.
//
// Each row is first divided by a power of two, so that all its weights are below 1 and no sum can overflow.
// The values then stay in f32. The weights and the squares need little precision, so each block of them
// becomes 12-bit integers with a common factor, which multiply twice as fast. On AMX all three are bf16
// instead.

#include <array>
#include <cstdint>

#include "references/matmul/fast/tile.h"

namespace fpconform {

// So many K positions are packed at a time, so that memory does not grow with K.
inline constexpr int64_t kPackedAtOnce = 512;
inline constexpr int64_t kShortestWeightBlock = 32;
// A divided value below 2^kFlushedBit is flushed to zero, so that no product is subnormal and slow.
inline constexpr int kFlushedBit = -40;

// Returns true if the operand's scale changes within no block of weights.
bool has_even_scales(const StoredOperand& operand);

// How the K positions of a tile are cut into blocks.
struct Blocking {
  explicit Blocking(const Tile& tile);

  int64_t values_per_word() const { return is_in_bf16 ? 2 : 1; }
  // Returns how many positions are packed from `first` on, with the zeros that fill the last block.
  int64_t packed_from(int64_t first) const {
    return std::min(kPackedAtOnce, (weight_blocks * weight_block) - first);
  }

  int64_t depth;
  bool is_in_bf16;
  int64_t weight_block;   // so many weights, or squares, share a factor
  int64_t value_block;    // so many products of values are summed before they join the rest
  int64_t weight_blocks;  // in all of K
};

// Up to kPackedAtOnce positions of one row. The caller fills in the elements and the scales, and the
// functions fill in the rest.
struct PackedRow {
  struct Scaling {
    float multiplier;  // the inverse of the row's power of two
    float weight_floor;
    bool flushes;  // some value of the row may lie below 2^kFlushedBit
  };
  // The factors by which one block's packed numbers must be multiplied, and what bounds their truncation.
  struct BlockSummary {
    float value_factor;
    float weight_factor;
    float square_factor;
    float sum_of_weights;  // as integers
    float is_truncated;    // 1 if some weight exceeds its integer, and else 0
    float largest_weight;
  };

  void pack(int64_t block, int64_t count, const Scaling& scaling);
  // Adds the squares, after `pack`.
  void pack_squares(int64_t block, int64_t count);
  // With even scales, a scale's significand becomes the block's factor, so it need not fit bf16.
  void pack_in_bf16(int64_t count, const Scaling& scaling, bool is_even);

  alignas(64) std::array<float, kPackedAtOnce> elements;
  std::array<float, kPackedAtOnce> scales;
  std::array<float, kPackedAtOnce> unpacked_weights;
  std::array<float, kPackedAtOnce> values;
  std::array<int16_t, kPackedAtOnce> bf16_values;
  std::array<int16_t, kPackedAtOnce> weights;
  std::array<int16_t, kPackedAtOnce> squares;
  std::array<BlockSummary, kPackedAtOnce / kShortestWeightBlock> blocks;
};

}  // namespace fpconform
