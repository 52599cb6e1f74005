#pragma once

// From the bulk sums of a tile to brackets around each output's interval.

#include <vector>

#include "references/matmul/fast/bulk.h"
#include "references/numerics/run_check.h"

namespace fpconform {

// False if only the dense float64 enclosure, or a model, can judge it.
bool can_bracket(const MatmulItem& item);

class TileBrackets {
 public:
  TileBrackets(const Tile& tile, Squares squares);

  const BulkSums& sums() const { return sums_; }
  // Of at most kRun outputs of row i, from column `first` on. With addends, they must be neighbours.
  void bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets);

 private:
  void weigh(int64_t i, int64_t first, int64_t count);
  bool surely_may_overflow(int64_t count) const;
  void count_terms(int64_t i, int64_t first, int64_t count);
  void find_witnesses(int64_t i, int64_t first, int64_t count);

  const Tile& tile_;
  const MatmulItem& item_;
  BulkSums sums_;
  RelativeErrors relative_;
  bool is_all_in_range_;
  // Of each column: the values of its lowest bit, and of its coarsest element's.
  std::vector<double> finest_;
  std::vector<double> coarsest_;
  std::vector<int64_t> nonzero_;
  int64_t surveyed_row_ = -1;
  std::vector<int16_t> lowest_bits_;  // of that row

  // Of the run.
  Run<float> c_{};
  Run<float> bias_{};
  Run<double> value_;
  Run<double> doubt_;  // from f32 arithmetic
  Run<double> dust_;   // from elements that were left out
  Run<double> light_;  // the weight lies between these
  Run<double> heavy_;
  Run<double> least_relative_;
  Run<double> most_relative_;
  Run<double> least_grain_;  // every term is a multiple of this
  Run<double> most_grain_;   // and some term has a bit as low as this
};

}  // namespace fpconform
