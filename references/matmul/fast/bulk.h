#pragma once

// What one product of values and one or two of their magnitudes show of all the sums of a tile.
// docs/bounds.md derives their errors.

#include <cstdint>
#include <vector>

#include "references/matmul/fast/tile.h"
#include "references/numerics/panels.h"

namespace fpconform {

enum class Squares : uint8_t { unwanted, wanted };

// Each sum is over the units of its two rows.
struct BulkSums {
  BulkSums(const Tile& tile, Squares wanted);
  BulkSums(const BulkSums&) = delete;
  BulkSums& operator=(const BulkSums&) = delete;
  ~BulkSums() = default;

  // For fewer rows or less work, packing costs more than the products save.
  static bool repays(int64_t rows, int64_t columns, int64_t depth);

  // Powers of two, or NaN for a row that is not finite or that f32 cannot hold.
  std::vector<double> row_units;
  std::vector<double> column_units;
  // What leaving out a row's least elements can change in a sum. Mostly there are none.
  std::vector<double> row_dust;
  std::vector<double> column_dust;

  int64_t stride;
  panels::AlignedVector<float> storage;  // of these four
  float* values;
  float* weights;            // of factors that may have been cut to 12 bits
  float* cut_weights;        // the most that this can have lost
  float* squares = nullptr;  // an estimate, over the squares of the units

  double value_error;   // as a share of the weight
  double weight_error;  // likewise
};

}  // namespace fpconform
