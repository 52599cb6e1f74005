#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/text.h"

namespace fpconform {

// Wrong outputs, counted by their error over the error that was allowed. Bin 0 is up to 1, which is a tie or
// the sign of a zero, and bin i is up to 2^i. The last but one has no upper end, and the last holds the
// outputs that are not finite, should not be, or were never written.
using ErrorBins = std::array<int64_t, 15>;

enum class GridKind : uint8_t { outputs, tile, codes };
template <>
inline constexpr auto kNames<GridKind> = std::array{"outputs", "tile", "codes"};

// A letter for each cell: a blank if it has no output, '.' if none is wrong, '9' if all are, and else from
// '1' to '8' by the share that is.
struct Grid {
  GridKind kind = GridKind::outputs;
  std::string title;
  int64_t row_step = 1;  // from one cell's first position to the next one's
  int64_t column_step = 1;
  std::vector<std::string> rows;
};

// These show the first tensor of a case that had a wrong output.
struct Pictures {
  std::vector<Grid> grids;
  int64_t right = 0;  // outputs
  ErrorBins errors{};
};

}  // namespace fpconform
