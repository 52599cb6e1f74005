#pragma once

// What one pass over a row shows, and the exact sums of single pairs of rows. An element includes its scale.

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "references/matmul/item.h"

namespace fpconform {

// But for the last three, these are of the finite elements that are not zero.
struct RowStatistics {
  struct Witness {
    int64_t k = 0;
    int lowest = kNoBit;
  };

  RowRange range;
  int64_t nonzero = 0;
  int lowest = kNoBit;            // no element has a lower bit
  int coarsest = -kNoBit;         // and none a higher lowest bit
  int top = -kNoBit;              // every weight is below 2^top
  std::array<Witness, 4> finest;  // an element with the lowest bit of each quarter of K
  bool has_nan = false;
  bool has_infinite_scale = false;
  std::vector<int64_t> infinities;
};

// `lowest_bits` gets that of each element, or kNoBit.
RowStatistics scan_row(const StoredOperand& operand, int64_t row, const SumBound& bound,
                       std::vector<int16_t>& lowest_bits);

// A quick survey may leave all but the last three and the range unknown, and the range wider than it is.
enum class Scan : uint8_t { full, quick };
using ScannedRows = std::shared_ptr<const std::vector<RowStatistics>>;
ScannedRows scan_rows(const StoredOperand& operand, const Rows& rows, const SumBound& bound, Scan survey);

// Some rows of both operands, each of which is counted from 0 here.
struct Tile {
  Tile(const MatmulItem& of, Rows of_a, Rows of_b, ScannedRows facts_of_a, ScannedRows facts_of_b);
  Tile(const MatmulItem& of, const Rows& of_a, const Rows& of_b, Scan survey);

  int64_t height() const { return std::ssize(rows); }
  int64_t width() const { return std::ssize(columns); }
  // True if all outputs of finite rows and finite addends clearly stay in the accumulator's range.
  bool is_all_in_range() const;

  const MatmulItem& item;
  Rows rows;
  Rows columns;
  std::array<ScannedRows, 2> scans;
  std::span<const RowStatistics> a;
  std::span<const RowStatistics> b;
};

// The scaled products of one output, before the epilogue.
struct ProductSums {
  double sum;
  double squares;
};

// In float64. It is quickest while the row of A stays the same.
class RowProducts {
 public:
  explicit RowProducts(const MatmulItem& item) : item_(item) {}

  // Of finite rows. With its epilogue, the value is within this share of the weight at any depth: a product,
  // three roundings of a compensated sum, 15 of its lanes, and those of the epilogue and of an interval's
  // ends.
  static constexpr double kValueError = 28 * 0x1p-53;
  SumOfTerms terms(int64_t row, int64_t column);
  ProductSums sums(int64_t row, int64_t column);

 private:
  void load(int64_t row, int64_t column);

  const MatmulItem& item_;
  int64_t row_ = -1;
  std::vector<double> values_;
  std::vector<double> weights_;
  std::vector<double> grains_;
  std::vector<float> elements_;  // of the row of B
  std::vector<float> scales_;
};

}  // namespace fpconform
