#pragma once

// How the rows of a tile become the words of its products.

#include <array>
#include <cstdint>

#include "references/matmul/fast/tile.h"

namespace fpconform {

// K positions, so that memory does not grow with K.
inline constexpr int64_t kPackedAtOnce = 512;
// Beside its row's unit, a smaller element is left out, so that no product is subnormal and slow.
inline constexpr int kDustBit = -40;

// True if each of the longest stretches has one scale.
bool has_even_scales(const StoredOperand& operand);

// How K is cut up.
struct Cuts {
  explicit Cuts(const Tile& tile);

  int64_t values_per_word() const { return is_in_bf16 ? 2 : 1; }

  int64_t depth;
  bool is_in_bf16;  // all three products, on AMX; else the values are f32 and the others short integers
  int64_t stretch;  // the weights and the squares that share a unit
  int64_t block;    // the values that are summed apart
  int64_t stretches;
};

// Some stretches of one row. The caller fills in the elements and the scales.
struct PackedRow {
  struct Frame {
    float per_unit;
    float floor;  // of an element's weight
    bool has_dust;
  };
  struct Stretch {
    float value_unit;
    float weight_unit;
    float square_unit;
    float total;    // of its weights' integers
    float was_cut;  // 1 if they have lost something
  };

  void pack(int64_t stretch, int64_t count, const Frame& frame);
  // If the scales are even, the significand of a stretch's becomes its unit.
  void pack_in_bf16(int64_t count, const Frame& frame, bool is_even);

  alignas(64) std::array<float, kPackedAtOnce> elements;
  std::array<float, kPackedAtOnce> scales;
  std::array<float, kPackedAtOnce> sizes;
  std::array<float, kPackedAtOnce> values;
  std::array<int16_t, kPackedAtOnce> short_values;
  std::array<int16_t, kPackedAtOnce> weights;
  std::array<int16_t, kPackedAtOnce> squares;
  std::array<Stretch, kPackedAtOnce / 32> stretches;
};

}  // namespace fpconform
