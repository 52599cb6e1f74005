#include "references/attention/truths.h"

#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "references/numerics/rounding.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {

AttentionTruths::AttentionTruths(const HeadInputs& head, const Declaration& declaration, const Region& region,
                                 Precision precision)
    : head_(head),
      declaration_(declaration),
      region_(region),
      precision_(head.q.is_moderate() && head.k.is_moderate() && head.v.is_moderate() ? precision
                                                                                      : Precision::f64),
      of_values_(head) {
  outputs.reserve(region.size());
}

// At first, `errors_` holds the sums of the squares of the logits' terms.
void AttentionTruths::weigh(const Softmax& softmax, const Strip& strip) {
  vectorized([this, height = softmax.block().height(), pairs = strip.pairs, top = softmax.tops(),
              size = std::fabs(head_.logit_scale), slack = f32_slack(head_.q.columns()),
              cap_error = head_.cap_error(declaration_),
              function_error = 0x1p-22 * declaration_.elementwise->function_ulps, sums = softmax.sums(strip),
              masks = softmax.masks(strip), shares = softmax.probabilities(strip), errors = errors_.data(),
              squares = squares_.data()] {
    for (int64_t first = 0; first < pairs; first += height) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i) {
        const int64_t at = first + i;
        const double mask = masks[at];
        const double share = shares[at];
        const double norm = size * std::sqrt(errors[at] + (sums[at] * sums[at]));
        const double error = (slack * norm) + (rounding_error(8, kF32) * std::fabs(mask)) + cap_error +
                             function_error + (0x1p-21 * std::fabs(top[i]));
        largest_norms_[i] = std::max<double>(+largest_norms_[i], mask == -kInfinity ? 0 : norm);
        // An exponential may flush what f32 holds as a subnormal, and a maximum that lags moves that up.
        mean_errors_[i] += errors[at] = share * (share < 0x1p-100 ? 1 : error);
        sums_of_squares_[i] += squares[at] = share * share;
      }
    }
  });
}

void AttentionTruths::sum(const Softmax& softmax, Precision precision) {
  const QueryBlock& block = softmax.block();
  largest_norms_ = mean_errors_ = sums_of_squares_ = {};
  squared_terms_.assign(softmax.means().size(), 0);
  slacks_.assign(softmax.means().size(), 0);
  DepthProduct squared_products(head_, block, ElementMap::square(), ElementMap::square(), precision);
  for (const Strip& strip : block.strips) {
    errors_.resize(static_cast<size_t>(strip.pairs));
    squares_.resize(errors_.size());
    squared_products.multiply(strip, errors_.data());
    weigh(softmax, strip);
    of_values_.add(block, strip, {squares_.data(), ElementMap::square(), squared_terms_.data()}, precision);
    of_values_.add(block, strip, {errors_.data(), ElementMap::weight(), slacks_.data()}, precision);
  }
  const double safe = largest_safe_logit(declaration_);
  const double per_scale = head_.logit_scale == 0 ? 1 : std::max(1.0, 1 / std::fabs(head_.logit_scale));
  for (int64_t i = 0; i < block.height(); ++i) {
    const QuerySoftmax& query = softmax.of_query(i);
    const bool is_in_range =
        query.total > 0 && std::fabs(query.top) < safe && largest_norms_[i] * per_scale < safe;
    if (!is_in_range) mean_errors_[i] = kNan;
  }
}

// The probabilities that f32 drops matter where V is zero at all keys that weigh more.
bool AttentionTruths::has_lost_small_terms(const QueryBlock& block) const {
  const double largest = head_.v.largest_magnitude();
  const double least_safe = 0x1p16 * static_cast<double>(block.keys()) * kLeastF32Factor * largest * largest;
  return std::ranges::any_of(squared_terms_, [&](double sum) { return sum < least_safe; });
}

void AttentionTruths::add(const Softmax& softmax) {
  const QueryBlock& block = softmax.block();
  sum(softmax, precision_);
  if (precision_ == Precision::f32 && !block.is_flat() && has_lost_small_terms(block))
    sum(softmax, Precision::f64);
  const double scale = head_.value_scale;
  const double underflow =
      declaration_.matmul->split_sums == &kF32 ? 0 : narrow_join_underflow(declaration_, scale);
  const double slack_of_sum = f32_slack(head_.k.rows());
  const EarlyRounding early = head_.rounding_before_scale(declaration_);
  for (int64_t i = 0; i < block.height(); ++i) {
    largest_norm = std::max(largest_norm, largest_norms_[i]);
    // A row that few keys decide shares their errors in all its columns.
    const double trust = 1 / (1 + (static_cast<double>(region_.width()) * sums_of_squares_[i]));
    const bool may_overflow = declaration_.matmul->split_sums == &kF16 || largest_norms_[i] > 0x1p100;
    for (const int64_t column : region_.columns) {
      const int64_t at = (i * head_.v.columns()) + column;
      const double exact = std::isnan(mean_errors_[i]) ? kNan : softmax.means()[at] * scale;
      const double size = std::fabs(exact);
      const double norm = std::sqrt((squared_terms_[at] * scale * scale) + (size * size));
      const double slack = (slacks_[at] * std::fabs(scale)) + (mean_errors_[i] * size) +
                           (slack_of_sum * norm) + underflow + early.error(size);
      outputs.push_back({exact, norm, slack, norm > 0 ? size / norm : 0, trust, may_overflow});
    }
  }
}

void AttentionTruths::add_region(std::vector<float>* probabilities) {
  Softmax softmax(head_);
  for (std::span rows = region_.rows; !rows.empty(); rows = rows.subspan(softmax.block().rows.size())) {
    softmax.choose({head_, rows, probabilities != nullptr});
    softmax.find();
    add(softmax);
    const QueryBlock& block = softmax.block();
    for (int64_t i = 0; probabilities != nullptr && i < block.height(); ++i) {
      const double* const shares = softmax.probabilities(block.strips.front());
      for (int64_t key = 0; key < block.keys(); ++key)
        probabilities->push_back(static_cast<float>(shares[(key * block.height()) + i]));
    }
  }
}

}  // namespace fpconform
