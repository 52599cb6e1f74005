#pragma once

// Sums the products of a matmul's outputs in float64, with a known bound on the error. TileExpectations makes
// acceptance sets of these sums, and turns to the multiprecision definition only where that error matters.
//
// There are two methods because their costs cross. RowProducts reads a row of B for each output, and so suits
// scattered outputs and matrices of a few rows. DenseProducts first decodes every row, which takes as long as
// 12 such outputs, and then needs a third of that time for each output.

#include <cstdint>
#include <vector>

#include "references/matmul/terms.h"

namespace fpconform {

// The sum of one output's scaled products before the epilogue, and the sum of their squares.
struct ProductSums {
  double sum;
  double squares;
};

// Multiplies one row of A by one row of B at a time. It is quickest while the row of A stays the same.
class RowProducts {
 public:
  // The error of a sum after its epilogue, as a share of its weight, at any depth. It counts one rounding of
  // a product, 3 for Kahan's summation, 15 that join its lanes, and 9 for the epilogue and an interval's
  // ends.
  static constexpr double kValueError = 28 * 0x1p-53;

  // What quick_sum errs beyond float64, as a share of the weight: one rounding to f32, and room for float64's
  // errors on top of that.
  static constexpr double kQuickError = 0x1.01p-24;

  explicit RowProducts(const MatmulItem& item) : item_(item) {}

  // Returns the sum before the epilogue. It means nothing unless both rows are finite.
  SumOfTerms terms(int64_t row, int64_t column);
  // Returns what the sharp tests need, which a plain summation gives well enough.
  ProductSums sums(int64_t row, int64_t column);
  // Returns the sum alone. B's elements meet their scales in f32, so the row must be one that f32 can hold.
  double quick_sum(int64_t row, int64_t column);

 private:
  void decode(const StoredOperand& operand, int64_t row);
  void load(int64_t row, int64_t column);
  void weigh(int64_t row);

  const MatmulItem& item_;
  int64_t row_ = -1;          // the row of A whose values are at hand
  int64_t weighed_row_ = -1;  // and the one whose weights and bits are
  std::vector<double> a_values_;
  std::vector<double> a_weights_;
  std::vector<double> a_lowest_bit_values_;
  std::vector<float> elements_;  // these two hold the row that was decoded last, which is that of B
  std::vector<float> scales_;
};

// Multiplies all the decoded rows of A by all those of B, in one matrix product of their values and one of
// their weights. MatmulItem::float64_error_of bounds the error.
class DenseProducts {
 public:
  explicit DenseProducts(const MatmulTerms& terms);

  // Returns the sum before the epilogue. Its value is finite just if both rows are.
  SumOfTerms terms(int64_t i, int64_t j) const;

 private:
  int64_t depth_;
  int64_t columns_;
  std::vector<int16_t> a_lowest_bits_;
  std::vector<int16_t> b_lowest_bits_;
  std::vector<double> values_;
  std::vector<double> weights_;
};

}  // namespace fpconform
