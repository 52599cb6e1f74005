#include "references/matmul/fast/tile_expectations.h"

#include <functional>
#include <stdexcept>

#include "framework/accumulator.h"
#include "references/matmul/definition.h"
#include "references/matmul/model.h"
#include "references/matmul/single_rounding.h"

namespace fpconform {
namespace {

// Costs are counted in outputs that are summed singly.
constexpr int64_t kCostOfDecodingARow = 12;
constexpr int64_t kDenseOutputsPerSingle = 3;
// A strip is worked out before it is known to be needed, so it is kept short.
constexpr int64_t kTallestStrip = 128;
constexpr int64_t kMostDecodedElements = 1 << 21;

Rows slice_of(const Rows& rows, int64_t first, int64_t count) {
  return {rows.begin() + first, rows.begin() + std::min(first + count, std::ssize(rows))};
}

// Returns the set of a sum whose float64 value is within `value_error` times its weight. Returns nothing if
// that uncertainty reaches across a rounding boundary.
std::optional<Expectation> expect_inexact_sum(const MatmulItem& item, const SumOfTerms& sum,
                                              const TermRange& range, double relative, double value_error) {
  if (std::isinf(relative)) return item.expect_unbounded(sum.value);
  const auto round = [&encoding = item.encoding()](double value) {
    return round_unbounded(value, *encoding.format, encoding.rounding);
  };
  // `bound` is the error that the kernel may make, and `margin` the error that we may have made.
  const double bound = (relative * (sum.weight + range.underflow)) + range.underflow;
  const double margin = (value_error * sum.weight) + item.float64_error_of(bound);
  const Rounded low = round(sum.value - bound - margin);
  const Rounded high = round(sum.value + bound + margin);
  if (low != round(sum.value - bound + margin) || high != round(sum.value + bound - margin))
    return std::nullopt;
  // Strength counts whether the exact value rounds to zero, so that must be certain too.
  const double size = std::fabs(sum.value);
  const auto is_zero = [&](double magnitude) {
    return round(std::copysign(magnitude, sum.value)).magnitude == 0;
  };
  if (is_zero(std::max(size - margin, 0.0)) != is_zero(size + margin)) return std::nullopt;
  return item.expect_between(low, high, sum, bound, range, relative);
}

Expectation expect_modelled(const MatmulItem& item, const MatmulModel& model, double value) {
  const Encoding& encoding = item.encoding();
  const Acceptance set = accept_rounded(value, encoding, item.declaration());
  const bool has_sign = model.is_one_chain() && item.declaration().accumulator->zero != ZeroOfSum::any;
  return {has_sign ? set : set.with_either_zero(*encoding.format), value};
}

}  // namespace

int64_t most_decoded_rows(const MatmulItem& item) {
  return std::clamp<int64_t>(kMostDecodedElements / item.depth(), 1, 512);
}

TileExpectations::TileExpectations(const Tile& tile, Demand demand)
    : tile_(tile),
      item_(tile.item),
      can_bracket_(can_bracket(item_)),
      may_sum_singly_(can_bracket_ && demand == Demand::some),
      side_(demand == Demand::all ? std::max<int64_t>(kMostDecodedElements / item_.depth(), 1)
                                  : std::min(most_decoded_rows(item_), kTallestStrip)),
      row_products_(item_),
      relative_(item_.bound(), item_.depth()) {}

Expectation TileExpectations::expect(int64_t i, int64_t j) {
  const int64_t width = tile_.width();
  if (i < strip_top_ || i >= strip_end_) {
    if (const std::optional<Expectation> nonfinite = expect_nonfinite(i, j)) return *nonfinite;
    // Single outputs may cost what dense sums would have cost for the rows since the last strip, and one
    // more.
    const int64_t rows = std::min(side_, tile_.height() - i);
    const int64_t cost_of_dense_row = (width / kDenseOutputsPerSingle) + (kCostOfDecodingARow * width / rows);
    if (may_sum_singly_ && spent_ <= (i + 2 - strip_end_) * cost_of_dense_row) {
      decoded_.reset();
      const Expectation single =
          expect_from(row_products_.terms(tile_.rows[i], tile_.columns[j]), RowProducts::kValueError, i, j);
      spent_ += 1 + (decoded_ ? 2 * kCostOfDecodingARow : 0);
      return single;
    }
    expect_strip(may_sum_singly_ ? i : i / side_ * side_);
  }
  return strip_[((i - strip_top_) * width) + j];
}

void TileExpectations::spot_check() {
  if (item_.declaration().sums == SumCheck::bit_exact) return;
  const int64_t i = std::min(side_, tile_.height()) - 1;
  const int64_t j = tile_.width() / 2;
  if (expect(i, j).set != define_matmul_output({item_, {tile_.rows[i]}, {tile_.columns[j]}}, 0, 0).set)
    throw std::logic_error("the float64 matmul reference disagrees with the multiprecision one");
}

// The scan has found each NaN and infinity, so an output that they decide needs no pass over its rows.
// Returns nothing for any other output.
std::optional<Expectation> TileExpectations::expect_nonfinite(int64_t i, int64_t j) const {
  const NonfiniteElements& a = tile_.a[i].nonfinite;
  const NonfiniteElements& b = tile_.b[j].nonfinite;
  if (!can_bracket_ || a.has_infinite_scale || b.has_infinite_scale) return std::nullopt;
  Addends addends = item_.addends_at(tile_.rows[i], tile_.columns[j]);
  double sum = a.has_nan || b.has_nan ? kNan : 0;
  for (double& addend : addends) {
    if (!std::isfinite(addend)) sum += std::exchange(addend, 0) * item_.scale_out();
  }
  for (const NonfiniteElements* row : {&a, &b}) {
    for (auto k = row->infinities.begin(); k != row->infinities.end() && !std::isnan(sum); ++k) {
      sum += item_.stored_a().row(tile_.rows[i]).scaled(*k) *
             item_.stored_b().row(tile_.columns[j]).scaled(*k) * item_.alpha() * item_.scale_out();
    }
  }
  if (sum == 0) return std::nullopt;
  // If the finite terms can overflow, they may turn an infinity into NaN.
  const bool finite_terms_are_harmless =
      std::isnan(sum) || (item_.clearly_in_range(tile_.a[i].range, tile_.b[j].range, addends, 1) &&
                          std::isinf(item_.narrow_largest()));
  return finite_terms_are_harmless ? std::optional(item_.expect_nonfinite({.nonfinite = sum})) : std::nullopt;
}

// Takes the steps of define_matmul_output in float64. The output's rows are decoded only if a step needs
// them.
Expectation TileExpectations::expect_from(const SumOfTerms& products, double value_error, int64_t i,
                                          int64_t j) {
  const auto from_terms = [&](auto step) {
    const MatmulTerms& terms = decoded_ ? *decoded_ : decode(i, j, 1);
    return std::invoke(step, terms, i - decoded_top_, j - decoded_left_);
  };
  const Addends addends = item_.addends_at(tile_.rows[i], tile_.columns[j]);
  if (!item_.has_finite_terms(products, addends)) {
    const std::optional<Expectation> from_scan = expect_nonfinite(i, j);
    return from_scan ? *from_scan : item_.expect_nonfinite(from_terms(&MatmulTerms::range_of));
  }

  const SumOfTerms sum = item_.with_epilogue(products, addends);
  const double relative = relative_(sum.nonzero);
  const TermRange range = item_.clearly_in_range(tile_.a[i].range, tile_.b[j].range, addends, relative)
                              ? TermRange{}
                              : from_terms(&MatmulTerms::range_of);

  // A weight that passes these tests spans at most 24 bits, so float64 has held it and the sum exactly.
  const auto chains_are_exact = [&](const MatmulTerms& terms, int64_t row, int64_t column) {
    return terms.chains_are_exact(row, column, sum.lowest);
  };
  if (range.underflow == 0 && leading_bit(sum.weight) < item_.bound().sum_limit(sum.lowest) &&
      (leading_bit(sum.weight) < item_.bound().chain_limit(sum.lowest) || from_terms(chains_are_exact))) {
    const Rounded only = round_unbounded(sum.value, *item_.encoding().format, item_.encoding().rounding);
    return item_.expect_between(only, only, sum, 0, range, 0);
  }
  if (may_round_once(item_, sum.nonzero) && item_.stays_in_range(range, relative)) {
    const auto once = from_terms([&](const MatmulTerms& terms, int64_t row, int64_t column) {
      return expect_single_rounding(terms, row, column, sum);
    });
    if (once) return *once;
  }
  if (const auto expected = expect_inexact_sum(item_, sum, range, relative, value_error)) return *expected;
  ++undecided_;
  return from_terms(define_matmul_output);
}

// Works out the whole width of the rows from `top` on, a square of outputs at a time.
void TileExpectations::expect_strip(int64_t top) {
  const int64_t width = tile_.width();
  strip_top_ = top;
  strip_end_ = std::min(top + side_, tile_.height());
  spent_ = 0;
  strip_.resize(static_cast<size_t>((strip_end_ - top) * width));
  for (int64_t left = 0; left < width; left += side_) {
    const MatmulTerms& terms = decode(top, left, side_);
    const auto fill = [&](auto expect_at) {
      for (int64_t i = 0; i < terms.a().rows(); ++i) {
        for (int64_t j = 0; j < terms.b().rows(); ++j) strip_[(i * width) + left + j] = expect_at(i, j);
      }
    };
    if (item_.declaration().sums == SumCheck::bit_exact) {
      const MatmulModel model(terms, *item_.declaration().accumulator);
      const std::vector<double> values = model.outputs();
      fill([&](int64_t i, int64_t j) {
        return expect_modelled(item_, model, values[(i * terms.b().rows()) + j]);
      });
      continue;
    }
    const DenseProducts products(terms);
    fill([&](int64_t i, int64_t j) {
      return expect_from(products.terms(i, j), item_.float64_error_of(1), top + i, left + j);
    });
  }
  decoded_.reset();
}

const MatmulTerms& TileExpectations::decode(int64_t top, int64_t left, int64_t side) {
  decoded_top_ = top;
  decoded_left_ = left;
  return decoded_.emplace(item_, slice_of(tile_.rows, top, side), slice_of(tile_.columns, left, side));
}

}  // namespace fpconform
