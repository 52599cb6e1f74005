#include "references/attention/head_bound.h"

#include <cmath>
#include <numbers>

#include "framework/keys/attention.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "references/attention/block_sums.h"
#include "references/attention/truths.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {
namespace {

constexpr double kUnit = 0x1p-24;
// Covers the float64 arithmetic of this file, and weights that underflow f32.
constexpr double kReferenceError = 0x1p-36;

// Makes the bound of each of a query's outputs from its sums. It has no branch, and so suits vectorized
// loops.
struct QueryBound {
  double of(const ColumnValues& values, const ErrorSums& sums) const {
    const double shift = std::min(sums.moved / least_total, +values.furthest);
    const double divisor = least_total - lost;
    const double if_divisible =
        shift + ((sums.rounded + (lost * shift) + (summed * sums.weight) + underflow) / divisor);
    const double error = divisor > 0 ? if_divisible : kInfinity;
    const double unjoined = ((error * (1 + 0x1p-10)) + (kReferenceError * values.largest)) * std::fabs(scale);
    // Each split's mean is rounded, weighed and added in the declared format.
    const double mean_size = std::min(sums.weight / least_total, +values.largest) * std::fabs(scale);
    const double if_split = (joining * (mean_size + unjoined)) + joining_underflow;
    const double joined = unjoined + (joining > 0 ? if_split : 0);
    return joined + early.error(std::fabs(values.mean * scale) + joined);
  }

  // Returns 0 if no sum can overflow.
  double overflows(const ColumnValues& values) const {
    const double gain = std::max(1.0, std::fabs(scale));
    // Until the maximum is known, every key may have the largest probability.
    return one_if(values.magnitudes * lift * gain * (1 + summed) > largest_sum) +
           one_if(values.largest * gain * (1 + joining) > largest_split);
  }

  // These are the same for all queries of a head.
  double scale;
  double lift;
  double largest_sum;
  EarlyRounding early;
  double largest_split = kInfinity;
  double joining_underflow = 0;

  double least_total = 0;
  double lost = 0;
  double summed = 0;  // the relative error of the additions
  double underflow = 0;
  double joining = 0;  // the relative error of joining splits in 16 bits
};

class HeadAttention final : public HeadBound {
 public:
  HeadAttention(const Problem& problem, int64_t head, const Declaration& declaration, const Region& region,
                const Needs& needs)
      : declaration_(declaration),
        encoding_(problem.out_encoding()),
        head_(problem, head),
        sums_(head_, declaration),
        region_(region),
        precision_(needs.brackets && !needs.every_set ? Precision::f32 : Precision::f64),
        bound_{head_.value_scale, sums_.lift(), sums_.largest_sum(),
               head_.rounding_before_scale(declaration)} {
    if (has_narrow_splits()) {
      bound_.largest_split = max_value(*declaration.matmul->split_sums);
      bound_.joining_underflow = narrow_join_underflow(declaration, head_.value_scale);
    }
    // The sharp tests see other inputs than the proof where some are not finite.
    if (needs.estimates && !head_.may_give_nan(declaration))
      truths_.emplace(head_, declaration, region, Precision::f32);
    const bool hides_keys = head_.mask != nullptr || head_.causal != Causal::none || head_.window > 0;
    // A kernel may add minus infinity to the logit of a hidden key, which hides no NaN.
    hidden_keys_matter_ = hides_keys && (sums_.has_narrow_range() || declaration.attention->logits == &kF16 ||
                                         head_.may_have_wild_logits());
    // A kernel that skips such an entry computes what it would with a zero there.
    for (const Head::Entry& entry : head_.v.take_nonfinite()) {
      nonfinite_.resize(static_cast<size_t>(head_.v.columns()));
      nonfinite_[entry.column].push_back(entry);
    }
    // Rounding at most doubles a probability, and the divisor may not see that.
    largest_mean_ = 2 * head_.v.largest_magnitude() * std::fabs(head_.value_scale) *
                    (1 + sums_.value_bound().relative(head_.k.rows()));
  }

  void go_to(int64_t row) override {
    if (row >= end_of_block_) start_block(row);
    const Rows& rows = sums_.block().rows;
    in_block_ = std::ranges::lower_bound(rows, row) - rows.begin();
    whole_ = whole_row();
    const bool is_empty = query().visible == 0;
    log_total_ = {is_empty ? -kInfinity : kNan, !is_empty && !query().has_nan ? kInfinity : 0};
    if (whole_) return;
    const int64_t live = query().live;
    bound_.least_total = query().least_total;
    bound_.lost = query().lost;
    // The sum of products, then that of the weights, their rescaling, and the last steps.
    bound_.summed =
        sums_.value_bound().relative(live) +
        rounding_error(static_cast<int>(live + (2 * static_cast<int64_t>(sums_.rescales())) + 8), kF32);
    bound_.underflow = static_cast<double>(live) * sums_.underflow_of_term();
    bound_.joining = has_narrow_splits() ? relative_joining_error(live) : 0;
    bound_log_total();
  }

  Expectation expect(int64_t column) override {
    if (whole_) return *whole_;
    if (std::isnan(head_.value_scale)) return {nan(), kNan};
    if (std::isinf(head_.value_scale)) return {nonfinite(), kNan};
    if (nonfinite_.empty() || nonfinite_[column].empty()) return expect_mean(column, hides_wild_key());
    double forced = 0;
    for (const Head::Entry& entry : nonfinite_[column]) {
      if (sums_.must_count(in_block_, entry.row)) forced += entry.value;
    }
    // Zero times a value that is not finite is NaN, unless a kernel skips that key.
    if (forced == 0) return expect_mean(column, true);
    forced *= head_.value_scale;
    return {accept_rounded(forced, encoding_, declaration_) | nan(), forced};
  }

  bool bracket(int64_t first, int64_t count, Brackets& brackets) const override {
    if (whole_ || !std::isfinite(head_.value_scale) || hides_wild_key()) return false;
    vectorized([&brackets, first, count, bound = bound_, row = sums_.of_row(in_block_)] {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t j = 0; j < count; ++j) {
        const ColumnValues values = row.values(first + j);
        const ErrorSums most = row.limit(first + j, 1);
        const double widest = bound.of(values, most);
        const double unknown = bound.overflows(values) + one_if(!(widest < 0x1p126)) +
                               one_if(!(most.moved + most.rounded + most.weight < kInfinity));
        const double exact = values.mean * bound.scale;
        brackets.set(j, unknown == 0 ? exact : kNan, 0, bound.of(values, row.limit(first + j, -1)), widest);
      }
    });
    for (int64_t j = 0; !nonfinite_.empty() && j < count; ++j) {
      if (!nonfinite_[first + j].empty()) brackets.set(j, kNan, 0, 0, 0);
    }
    return true;
  }

  bool estimate(const std::function<void(const Estimator&)>& use) const override {
    if (truths_) use_as_estimates(truths_->outputs, region_.width(), use);
    return truths_.has_value();
  }

  Expectation expect_log_sum_exp(const Format& format) const override {
    const double factor = declaration_.attention->lse == LogSumExp::base_2 ? std::numbers::log2e : 1;
    const double exact = factor * log_total_.exact;
    const double bound = factor * log_total_.error;
    if (std::isinf(bound)) return Expectation::anything(format, exact);
    if (std::isnan(exact)) return {Acceptance::only_nan(), exact};
    // Kernels mark a query that sees no key with either infinity.
    if (std::isinf(exact))
      return {
          {.nan = allows(declaration_.attention->masked_row, MaskedRow::nan), .ends = format.max_code() + 1},
          exact};
    const Expectation expected{
        accept_between(exact - bound, exact + bound, {&format}).with_either_zero(format), exact, bound};
    return hides_wild_key() ? expected.or_nonfinite(Acceptance::any_nonfinite(format)) : expected;
  }

  int64_t likeliest_key() const override { return query().visible == 0 ? -1 : query().likeliest_key; }

 private:
  void start_block(int64_t row) {
    const std::span rows(std::ranges::lower_bound(region_.rows, row), region_.rows.end());
    sums_.sum({head_, rows, hidden_keys_matter_}, precision_);
    end_of_block_ = sums_.block().rows.back() + 1;
    if (truths_) truths_->add(sums_.softmax());
  }

  bool has_narrow_splits() const { return declaration_.matmul->split_sums != &kF32; }
  const QuerySums& query() const { return sums_.of_query(in_block_); }

  Acceptance nan() const { return accept_rounded(kNan, encoding_, declaration_); }
  Acceptance nonfinite() const { return accept_nonfinite(encoding_, declaration_); }
  bool hides_wild_key() const { return hidden_keys_matter_ && query().has_wild_key; }

  // Whatever a kernel makes of the logits, its output is a weighted mean of V, or zero, or not finite.
  Expectation any_mean(double exact) const {
    const double most = largest_mean_ * (1 + relative_joining_error(head_.k.rows()));
    const Acceptance set = most < 0x1p126
                               ? accept_between(-most, most, encoding_).with_either_zero(*encoding_.format)
                               : Acceptance::any_finite(*encoding_.format);
    return Expectation{set, exact, kInfinity}.or_nonfinite(nonfinite());
  }

  // For a row whose outputs do not depend on V.
  std::optional<Expectation> whole_row() const {
    if (query().visible == 0) {
      Acceptance set;
      if (allows(declaration_.attention->masked_row, MaskedRow::zero))
        set = Acceptance::only(0).with_either_zero(*encoding_.format);
      return Expectation{allows(declaration_.attention->masked_row, MaskedRow::nan) ? set | nan() : set};
    }
    if (query().has_nan) return Expectation{nan(), kNan};
    if (!query().may_overflow && std::fabs(query().top) < largest_safe_logit(declaration_))
      return std::nullopt;
    Expectation expected = any_mean(kNan);
    expected.unjudged = Unjudged::always;
    return expected;
  }

  // The total is off by its terms' errors, by their rounding if it sees that, and by its additions.
  void bound_log_total() {
    const QuerySums& sums = query();
    const double most = 1 + sums.lost + sums.excess;
    const double least = sums.least_total - sums.lost;
    const double logarithm = portable::log(sums.total);
    const double steps = (2 * kUnit * declaration_.elementwise->function_ulps *
                          (1 + logarithm + portable::log(sums_.lift()))) +
                         (kArgumentRoundings * kUnit * (std::fabs(sums.top) + logarithm));
    log_total_ = {sums.top + logarithm, least > 0 ? std::max(portable::log(most), -portable::log(least)) +
                                                        (2 * bound_.summed) + steps
                                                  : kInfinity};
  }

  double relative_joining_error(int64_t keys) const {
    const auto roundings = static_cast<double>(std::min<int64_t>(declaration_.matmul->splits, keys) + 2);
    return portable::expm1(roundings * rounding_error(1, *declaration_.matmul->split_sums));
  }

  Expectation expect_mean(int64_t column, bool may_meet_nan) {
    const ColumnValues values = sums_.of_row(in_block_).values(column);
    const double exact = values.mean * head_.value_scale;
    const double bound = bound_.of(values, sums_.errors_of(in_block_, column));
    if (!(bound < 0x1p126)) return any_mean(exact);
    const Expectation expected{
        accept_between(exact - bound, exact + bound, encoding_).with_either_zero(*encoding_.format), exact,
        bound};
    return may_meet_nan || bound_.overflows(values) != 0 ? expected.or_nonfinite(nonfinite()) : expected;
  }

  const Declaration& declaration_;
  Encoding encoding_;
  HeadInputs head_;
  BlockSums sums_;
  std::optional<AttentionTruths> truths_;
  const Region& region_;
  Precision precision_;
  bool hidden_keys_matter_;
  std::vector<std::vector<Head::Entry>> nonfinite_;  // by column; empty if all of V is finite
  double largest_mean_;                              // of V under any weights, as a kernel computes it
  int64_t end_of_block_ = 0;
  // These describe the present row.
  int64_t in_block_ = 0;
  std::optional<Expectation> whole_;
  QueryBound bound_;
  struct {
    double exact = 0;
    double error = 0;
  } log_total_;
};

}  // namespace

std::unique_ptr<HeadBound> bound_of_head(const Problem& problem, int64_t head, const Declaration& declaration,
                                         const Region& region, const Needs& needs) {
  return std::make_unique<HeadAttention>(problem, head, declaration, region, needs);
}

}  // namespace fpconform
