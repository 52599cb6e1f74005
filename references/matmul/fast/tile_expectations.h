#pragma once

// Gives the acceptance set of any output of a tile: the very set that define_matmul_output gives, or the
// model's one value where sums must be bit-exact. The checker comes here for each output that brackets have
// not settled. A float64 sum decides nearly all of them, and the definition decides the rest.

#include <optional>
#include <vector>

#include "references/matmul/fast/float64_sums.h"
#include "references/matmul/fast/tile.h"

namespace fpconform {

// With `all`, the whole tile is summed densely at once. With `some`, outputs are summed singly until so many
// have been asked for that a dense strip of rows is cheaper.
enum class Demand : uint8_t { some, all };

class TileExpectations {
 public:
  explicit TileExpectations(const Tile& tile, Demand demand = Demand::some);

  // It is quickest if the rows are asked for in rising order.
  Expectation expect(int64_t i, int64_t j);
  // Throws unless one output has the set of the definition. A verdict must not rest on a product that a
  // compiler or a processor got wrong.
  void spot_check();
  // Counts the outputs that float64 could not decide, and for which the slow definition ran.
  int64_t undecided() const { return undecided_; }

 private:
  std::optional<Expectation> expect_nonfinite(int64_t i, int64_t j) const;
  Expectation expect_from(const SumOfTerms& products, double value_error, int64_t i, int64_t j);
  void expect_strip(int64_t top);
  const MatmulTerms& decode(int64_t top, int64_t left, int64_t side);

  const Tile& tile_;
  const MatmulItem& item_;
  bool can_bracket_;
  bool may_sum_singly_;
  int64_t side_;  // the most rows of an operand that are decoded at once
  RowProducts row_products_;
  RelativeErrors relative_;
  int64_t undecided_ = 0;

  // The decoded rows, which begin at this row and this column of the tile.
  std::optional<MatmulTerms> decoded_;
  int64_t decoded_top_ = 0;
  int64_t decoded_left_ = 0;

  // The sets of the rows from strip_top_ up to strip_end_, and what single outputs have cost since then.
  std::vector<Expectation> strip_;
  int64_t strip_top_ = 0;
  int64_t strip_end_ = 0;
  int64_t spent_ = 0;
};

// Returns how many rows of one operand a MatmulTerms may hold, so that its memory does not grow with K.
int64_t most_decoded_rows(const MatmulItem& item);

}  // namespace fpconform
