#pragma once

// Gives the sharp tests the exact value, the norm and the slack of each output of a tile. From bulk sums
// these are estimates, which only choose suspects. Without them they come from float64 sums, and a verdict
// may rest on them. docs/bounds.md defines the norm and the slack under "Sharp tests".

#include "references/matmul/fast/bulk.h"
#include "references/matmul/fast/float64_sums.h"
#include "references/replay/replayable.h"

namespace fpconform {

class TileEstimates {
 public:
  // `sums` may be null. If it lacks the squares, the estimates are rough.
  TileEstimates(const Tile& tile, const BulkSums* sums);

  // Estimates at most kRun outputs of row i, from column `first` on.
  const Estimates& estimate(int64_t i, int64_t first, int64_t count);
  Estimator estimator() { return std::bind_front(&TileEstimates::estimate, this); }
  // Returns the sums before the epilogue of output j of the last run.
  ProductSums products_at(int64_t j) const { return {values_[j], squares_[j]}; }

 private:
  void take_bulk_sums(int64_t i, int64_t first, int64_t count);
  void bound_squares(int64_t i, int64_t first, int64_t count);
  void add_epilogue(int64_t count);
  void add_rounded_products(int64_t i, int64_t first, int64_t count);
  void add_range(int64_t i, int64_t first, int64_t count);

  const Tile& tile_;
  const MatmulItem& item_;
  const BulkSums* sums_;
  RowProducts products_;
  AddendRun addends_;
  Run<double> values_;
  Run<double> squares_;
  Run<double> hidden_squares_{};  // for rough estimates, how much the squares may exceed squares_
  Run<double> understatements_;
  Estimates estimates_;
};

}  // namespace fpconform
