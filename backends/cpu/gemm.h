#pragma once

// The register-tiled core of the matmul.

#include <cstdint>

namespace fpconform::cpu {

inline constexpr int64_t kTileRows = 6;

// The columns of a tile on the instruction set in use.
int64_t tile_columns();

// The name of that instruction set.
const char* instruction_set();

// One row of tiles.
struct GemmStrip {
  const float* a;   // [kTileRows][depth]
  const float* b;   // [columns / tile_columns()][depth][tile_columns()]
  float* sums;      // [kTileRows][columns], which the products are added to
  int64_t columns;  // whole tiles
  int64_t depth;
};

void multiply_strip(const GemmStrip& strip);

}  // namespace fpconform::cpu
