#pragma once

// Sums all the outputs of a tile at once, in f32 and short integers, at a few times the speed of float64. One
// matrix product gives each output's value, one bounds its weight, and a third, on demand, estimates the sum
// of its terms' squares. TileBrackets and TileEstimates read them, and docs/bounds.md derives their errors.

#include <cstdint>
#include <vector>

#include "references/matmul/fast/tile.h"
#include "references/numerics/panels.h"

namespace fpconform {

// How each row of one operand was brought into the range of f32.
struct RowScalings {
  // The row was divided by this power of two. It is NaN for a row that is not finite or that f32 cannot hold.
  std::vector<double> powers;
  // Flushing the row's least values to zero changes a divided sum by at most this, which is nearly always 0.
  std::vector<double> flush_errors;
  // These are the members of FiniteElements, divided like the row.
  std::vector<double> largest;
  std::vector<double> raised;
  std::vector<double> norms_of_squares;  // the root of FiniteElements::fourth_powers
};

// Each sum is that of two divided rows, and lies at [i * stride + j]. The tile must have had a full scan.
struct BulkSums {
  explicit BulkSums(const Tile& tile);
  BulkSums(const BulkSums&) = delete;
  BulkSums& operator=(const BulkSums&) = delete;
  ~BulkSums() = default;

  // Returns false for so few rows or outputs that packing would cost more than the products save.
  static bool repays(int64_t rows, int64_t columns, int64_t depth);

  // Multiplies the squares too, which costs as much as the weights did.
  void add_squares(const Tile& tile);

  RowScalings rows;
  RowScalings columns;

  int64_t stride;
  panels::AlignedVector<float> storage;  // the three matrices below point into it
  float* values;
  float* weights;            // a lower bound, from factors that were truncated to 12 bits
  float* truncation_losses;  // the most by which the true weight can exceed that bound
  panels::AlignedVector<float> squares;

  // The rounding errors of the values and of the weights, each as a share of the weight.
  double value_error;
  double weight_error;
};

}  // namespace fpconform
