#pragma once

// What the sharp tests need to know of a matmul's outputs.

#include "references/matmul/fast/bulk.h"
#include "references/sharp/replayable.h"

namespace fpconform {

// Of outputs of a tile, a run at a time.
class TileEstimates {
 public:
  // Without bulk sums, each output is summed in float64.
  TileEstimates(const Tile& tile, const BulkSums* sums);

  // Of at most kRun outputs of row i, from column `first` on.
  const Estimates& estimate(int64_t i, int64_t first, int64_t count);
  // Those of the products, before the epilogue.
  ProductSums products_at(int64_t j) const { return {values_[j], squares_[j]}; }

 private:
  void take_bulk_sums(int64_t i, int64_t first, int64_t count);
  void add_epilogue(int64_t count);
  void add_rounded_products(int64_t i, int64_t first, int64_t count);
  void add_range(int64_t i, int64_t first, int64_t count);

  const Tile& tile_;
  const MatmulItem& item_;
  const BulkSums* sums_;
  RowProducts products_;
  bool is_all_in_range_;
  Run<float> c_{};
  Run<float> bias_{};
  Run<double> values_;
  Run<double> squares_;
  Estimates estimates_;
};

}  // namespace fpconform
