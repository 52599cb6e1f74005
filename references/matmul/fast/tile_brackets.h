#pragma once

// Brackets the interval of each output of a tile. The definition's interval is the exact value, widened by a
// relative error times the weight, or not widened at all if no step can lose a bit. BulkSums and the scans
// give each of those only to within limits. So this class finds the narrowest and the widest interval that
// fit, and the checker settles every output whose verdict is the same for both.

#include <vector>

#include "references/check/brackets.h"
#include "references/matmul/fast/bulk.h"
#include "references/matmul/fast/float64_sums.h"

namespace fpconform {

class TileBrackets {
 public:
  // The tile must have had a full scan, and can_bracket must hold for its item.
  explicit TileBrackets(const Tile& tile);

  BulkSums& sums() { return sums_; }
  // Brackets at most kRun outputs of row i, from column `first` on.
  void bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets);
  // Sums output `at` of the last run again, in float64. Returns false if that cannot help.
  bool narrow(int64_t at, Brackets& brackets);

 private:
  // Some quantity of each output of the run lies between these. They are arrays so that the loops vectorize.
  struct Limits {
    Run<double> least;
    Run<double> most;
  };
  // The value of each output of the run, and the two parts of its error.
  struct Values {
    Run<double> value;
    Run<double> rounding_error;  // this vanishes where the sum is exact in f32
    Run<double> flush_error;
  };
  // FiniteElements of each column, as the loops need it. Bits are given by their values.
  struct Columns {
    std::vector<double> lowest_bit;
    std::vector<double> coarsest_bit;
    std::vector<double> coarsest_if_full;  // infinite unless no element is zero
    std::vector<int64_t> nonzero;
    std::vector<std::array<FiniteElements::Finest, 4>> finest;
  };

  void find_values_and_weights(int64_t i, int64_t first, int64_t count);
  void limit_relative_errors(int64_t i, int64_t first, int64_t count);
  void limit_lowest_bits(int64_t i, int64_t first, int64_t count);
  void look_for_low_bits(int64_t i, int64_t first, int64_t count);
  void try_finest_of_columns(int64_t i, int64_t first, int64_t count);
  bool all_may_overflow(int64_t count) const;

  const Tile& tile_;
  const MatmulItem& item_;
  BulkSums sums_;
  RelativeErrors relative_;
  Columns columns_;
  int64_t scanned_row_ = -1;
  std::vector<int16_t> bits_of_scanned_row_;

  RowProducts products_;

  // The rest describes the last run, which begins at this output.
  int64_t row_ = 0;
  int64_t first_ = 0;
  AddendRun addends_;
  Values values_;
  Limits weight_;
  Limits relative_error_;
  Limits radius_;
  Limits lowest_bit_;  // the value of the lowest bit that any term has
};

}  // namespace fpconform
