#include "references/matmul/fast/tile_estimates.h"

#include "framework/keys/matmul.h"
#include "references/matmul/rounded_products.h"
#include "references/matmul/terms.h"

namespace fpconform {

TileEstimates::TileEstimates(const Tile& tile, const BulkSums* sums)
    : tile_(tile), item_(tile.item), sums_(sums), products_(item_) {}

const Estimates& TileEstimates::estimate(int64_t i, int64_t first, int64_t count) {
  if (sums_ != nullptr)
    sums_->squares.empty() ? bound_squares(i, first, count) : take_bulk_sums(i, first, count);
  for (int64_t j = 0; j < count; ++j) {
    if (sums_ != nullptr && squares_[j] >= 0) continue;
    const ProductSums single = tile_.a[i].nonfinite.any() || tile_.b[first + j].nonfinite.any()
                                   ? ProductSums{kNan, kNan}
                                   : products_.sums(tile_.rows[i], tile_.columns[first + j]);
    values_[j] = single.sum;
    squares_[j] = single.squares;
  }
  tile_.decode_addends(i, first, count, addends_);
  add_epilogue(count);
  if (item_.declaration().matmul->products != &kF32) add_rounded_products(i, first, count);
  if (!tile_.is_all_in_range()) add_range(i, first, count);
  return estimates_;
}

// The squares become NaN where 12 bits say too little of them, and that output is then summed in float64.
void TileEstimates::take_bulk_sums(int64_t i, int64_t first, int64_t count) {
  const int64_t at = (i * sums_->stride) + first;
  vectorized([this, count, row_power = sums_->rows.powers[i], powers = &sums_->columns.powers[first],
              values = &sums_->values[at], weights = &sums_->weights[at],
              losses = &sums_->truncation_losses[at], squares = &sums_->squares[at],
              per_term = 1 / static_cast<double>(item_.depth())] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      const double power = row_power * powers[j];
      const double weight = weights[j];
      const double estimate = squares[j];
      // K terms of total weight W have squares of at least W^2 / K. An estimate below half of that has lost
      // too much, and so has one whose weight may have lost a quarter.
      const bool is_credible = (losses[j] <= weight / 4 ? estimate : -1) >= weight * weight * per_term / 2;
      values_[j] = values[j] * power;
      squares_[j] = is_credible ? estimate * power * power : kNan;
    }
  });
}

// K terms whose magnitudes add up to W have squares of at least W^2 / K, and of at most W times the largest.
// The Cauchy-Schwarz inequality on the two rows' squares gives another upper limit, which is mostly lower.
void TileEstimates::bound_squares(int64_t i, int64_t first, int64_t count) {
  const int64_t at = (i * sums_->stride) + first;
  vectorized([this, count, row_power = sums_->rows.powers[i], powers = &sums_->columns.powers[first],
              row_largest = sums_->rows.largest[i], largest = &sums_->columns.largest[first],
              row_norm = sums_->rows.norms_of_squares[i], norms = &sums_->columns.norms_of_squares[first],
              row_raised = sums_->rows.raised[i], raised = &sums_->columns.raised[first],
              values = &sums_->values[at], weights = &sums_->weights[at],
              losses = &sums_->truncation_losses[at], per_term = 1 / static_cast<double>(item_.depth())] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      const double power = row_power * powers[j];
      // Each weight of the other row is below 1.
      const double magnitudes = std::max(weights[j] - row_raised - raised[j], 0.0);
      const double least = magnitudes * magnitudes * per_term;
      values_[j] = values[j] * power;
      squares_[j] = least * power * power;
      // This is 0 for an output that the bulk sums lack, which is summed in float64.
      const double most =
          std::min((double{weights[j]} + losses[j]) * row_largest * largest[j], row_norm * norms[j]);
      hidden_squares_[j] = most > least ? (most - least) * power * power : 0;
    }
  });
  estimates_.understatements = &understatements_;
}

void TileEstimates::add_epilogue(int64_t count) {
  const auto error_in = [](const Format* format) {
    return format == nullptr ? 0 : rounding_error(1, *format);
  };
  // Each rescaling takes two products of scales, their quotient and a multiplication.
  const double slack =
      f32_slack(item_.depth()) + (static_cast<double>(item_.bound().rescalings()) * rounding_error(4, kF32));
  // The weight is at most sqrt(terms) times the norm, and a partial sum with its error at most twice the
  // weight.
  const double overflowing_norm =
      item_.narrow_largest() / (2 * std::sqrt(static_cast<double>(item_.depth() + 2)));
  vectorized([this, count, slack, overflowing_norm, alpha = item_.alpha(), scale_out = item_.scale_out(),
              before_bias_error = error_in(item_.format_before_bias()),
              before_scales_error = error_in(item_.format_before_scales()),
              underflow = item_.narrow_underflow()] {
    const double size = std::fabs(scale_out);
    for (int64_t j = 0; j < count; ++j) {
      const double c = addends_.c[j];
      const double bias = addends_.bias[j];
      const double products = values_[j] * alpha;
      const double sum = products + c + bias;
      const double square = (squares_[j] * alpha * alpha) + (c * c) + (bias * bias) + (sum * sum);
      const double norm = std::sqrt(square);
      understatements_[j] = 1 + (hidden_squares_[j] * alpha * alpha / square);
      estimates_.exact[j] = sum * scale_out;
      estimates_.norm[j] = norm * size;
      estimates_.slack[j] = (slack * norm * size) + (before_bias_error * std::fabs(products + c) * size) +
                            (before_scales_error * std::fabs(products) * size) + underflow;
      estimates_.may_overflow[j] = norm * size > overflowing_norm ? 1 : 0;
    }
  });
}

// Widens the slack by what the key `products` costs. Bulk sums only choose suspects, so for them a loss that
// independent roundings seldom reach will do.
void TileEstimates::add_rounded_products(int64_t i, int64_t first, int64_t count) {
  const double factor = std::fabs(item_.alpha() * item_.scale_out());
  const double usual = rounding_error(2, *item_.declaration().matmul->products);
  for (int64_t j = 0; j < count; ++j) {
    if (!std::isfinite(estimates_.exact[j])) continue;
    estimates_.slack[j] += factor * (sums_ != nullptr ? usual * std::sqrt(squares_[j])
                                                      : error_of_rounded_products(item_, tile_.rows[i],
                                                                                  tile_.columns[first + j]));
  }
}

// Excuses the underflow and the overflow that the proven bound excuses, with a relative error of up to 1.
void TileEstimates::add_range(int64_t i, int64_t first, int64_t count) {
  for (int64_t j = 0; j < count; ++j) {
    if (!std::isfinite(estimates_.exact[j]) ||
        item_.clearly_in_range(tile_.a[i].range, tile_.b[first + j].range, {addends_.c[j], addends_.bias[j]},
                               1))
      continue;
    const TermRange range = MatmulTerms(item_, {tile_.rows[i]}, {tile_.columns[first + j]}).range_of(0, 0);
    estimates_.slack[j] += 2 * range.underflow;
    if (2 * range.peak <= item_.bound().largest()) continue;
    estimates_.may_overflow[j] = 1;
    // A sum that has saturated stays finite, and so cannot be told from a wrong one.
    if (item_.declaration().accumulator->may_saturate()) estimates_.exact[j] = kNan;
  }
}

}  // namespace fpconform
