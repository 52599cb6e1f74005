#include "references/matmul/fast/tile_expectations.h"

#include "references/matmul/expectations.h"
#include "references/matmul/fast/tile_brackets.h"

namespace fpconform {
namespace {

// In products of two rows.
constexpr int64_t kCostOfDecodingARow = 12;
constexpr int64_t kDenseOutputsPerProduct = 3;
constexpr int64_t kTallestStrip = 128;

Rows part_of(const Rows& rows, int64_t first, int64_t count) {
  return {rows.begin() + first, rows.begin() + std::min(first + count, std::ssize(rows))};
}

}  // namespace

int64_t most_decoded_rows(const MatmulItem& item) {
  return std::clamp<int64_t>((1 << 21) / item.depth(), 1, 512);
}

TileExpectations::TileExpectations(const Tile& tile)
    : tile_(tile),
      item_(tile.item),
      can_go_singly_(can_bracket(item_)),
      side_(std::min(most_decoded_rows(item_), kTallestStrip)),
      products_(item_),
      relative_(item_.bound(), item_.depth()) {}

Expectation TileExpectations::expect(int64_t i, int64_t j) {
  if (const std::optional<Expectation> nonfinite = expect_nonfinite(i, j)) return *nonfinite;
  const int64_t width = tile_.width();
  if (i >= strip_top_ + (std::ssize(strip_) / width)) {
    const int64_t rows = std::min(side_, tile_.height() - i);
    const int64_t of_dense_row = (width / kDenseOutputsPerProduct) + (kCostOfDecodingARow * width / rows);
    if (can_go_singly_ && spent_ <= (i + 2 - first_single_row_) * of_dense_row) {
      ++spent_;
      if (const std::optional<Expectation> single = expect_singly(i, j)) return *single;
      spent_ += 2 * kCostOfDecodingARow;
      const MatmulTerms terms(item_, {tile_.rows[i]}, {tile_.columns[j]});
      return MatmulExpectations(terms)(0, 0);
    }
    expect_strip(i);
  }
  return strip_[((i - strip_top_) * width) + j];
}

// The terms that are not finite are known without a pass over the rows.
std::optional<Expectation> TileExpectations::expect_nonfinite(int64_t i, int64_t j) const {
  const RowStatistics& a = tile_.a[i];
  const RowStatistics& b = tile_.b[j];
  Addends addends = item_.addends_at(tile_.rows[i], tile_.columns[j]);
  double sum = a.has_nan || b.has_nan ? kNan : 0;
  for (double& addend : addends) {
    if (!std::isfinite(addend)) sum += std::exchange(addend, 0) * item_.scale_out();
  }
  if (!can_go_singly_ || a.has_infinite_scale || b.has_infinite_scale) return std::nullopt;
  for (const RowStatistics* facts : {&a, &b}) {
    for (auto k = facts->infinities.begin(); k != facts->infinities.end() && !std::isnan(sum); ++k) {
      sum += item_.stored_a().row(tile_.rows[i]).scaled(*k) *
             item_.stored_b().row(tile_.columns[j]).scaled(*k) * item_.alpha() * item_.scale_out();
    }
  }
  if (sum == 0) return std::nullopt;
  const bool others_are_harmless = std::isnan(sum) || (item_.clearly_in_range(a.range, b.range, addends, 1) &&
                                                       std::isinf(item_.narrow_largest()));
  return others_are_harmless ? std::optional(item_.expect_nonfinite({.nonfinite = sum})) : std::nullopt;
}

std::optional<Expectation> TileExpectations::expect_singly(int64_t i, int64_t j) {
  const RowRange& a = tile_.a[i].range;
  const RowRange& b = tile_.b[j].range;
  const Addends addends = item_.addends_at(tile_.rows[i], tile_.columns[j]);
  if (!a.finite || !b.finite || !item_.clearly_in_range(a, b, addends, relative_(item_.depth() + 2)))
    return std::nullopt;
  const SumOfTerms sum = item_.with_epilogue(products_.terms(tile_.rows[i], tile_.columns[j]), addends);
  const bool is_exact = leading_bit(sum.weight) < item_.bound().chain_limit(sum.lowest);
  // Between the two limits it depends on the chains.
  if (!is_exact && leading_bit(sum.weight) < item_.bound().sum_limit(sum.lowest)) return std::nullopt;
  return expect_sum(item_, sum, {}, relative_(sum.nonzero), is_exact, RowProducts::kValueError);
}

void TileExpectations::expect_strip(int64_t top) {
  const Rows rows = part_of(tile_.rows, top, side_);
  const int64_t width = tile_.width();
  strip_.resize(rows.size() * static_cast<size_t>(width));
  for (int64_t left = 0; left < width; left += side_) {
    const MatmulTerms terms(item_, rows, part_of(tile_.columns, left, side_));
    MatmulExpectations expected(terms);
    for (int64_t i = 0; i < terms.a().rows(); ++i) {
      for (int64_t j = 0; j < terms.b().rows(); ++j) {
        if (!expect_nonfinite(top + i, left + j)) strip_[(i * width) + left + j] = expected(i, j);
      }
    }
  }
  strip_top_ = top;
  first_single_row_ = top + std::ssize(rows);
  spent_ = 0;
}

}  // namespace fpconform
