#pragma once

#include <optional>
#include <vector>

#include "references/matmul/fast/tile.h"

namespace fpconform {

// The very sets of those outputs of a tile that are asked for, row by row. A few are worked out singly, and
// many by dense products.
class TileExpectations {
 public:
  explicit TileExpectations(const Tile& tile);

  Expectation expect(int64_t i, int64_t j);

 private:
  std::optional<Expectation> expect_nonfinite(int64_t i, int64_t j) const;
  std::optional<Expectation> expect_singly(int64_t i, int64_t j);
  void expect_strip(int64_t top);

  const Tile& tile_;
  const MatmulItem& item_;
  bool can_go_singly_;
  int64_t side_;  // the rows of an operand that may be decoded at once
  RowProducts products_;
  RelativeErrors relative_;
  // Since this row, so much was spent on single outputs, in products of two rows.
  int64_t first_single_row_ = 0;
  int64_t spent_ = 0;
  int64_t strip_top_ = 0;
  std::vector<Expectation> strip_;
};

// The rows of one operand that a MatmulTerms may hold.
int64_t most_decoded_rows(const MatmulItem& item);

}  // namespace fpconform
