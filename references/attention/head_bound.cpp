#include "references/attention/head_bound.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "framework/keys/attention.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "references/attention/block_sums.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {
namespace {

constexpr double kUnit = 0x1p-24;
// Covers the float64 arithmetic of this file, and weights that underflow f32.
constexpr double kReferenceError = 0x1p-36;

class HeadAttention final : public HeadBound {
 public:
  HeadAttention(const Problem& problem, int64_t head, const Declaration& declaration, int64_t end_row)
      : declaration_(declaration),
        encoding_(problem.out_encoding()),
        head_(problem, head),
        sums_(head_, declaration),
        end_row_(end_row) {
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

  void expect_row(int64_t row, std::vector<Expectation>& expected) override {
    if (!block_ || row < block_->rows.front() || row > block_->rows.back()) {
      std::vector<int64_t> rows(static_cast<size_t>(std::min(end_row_ - row, kTallestBlock)));
      std::iota(rows.begin(), rows.end(), row);
      sums_.sum(block_.emplace(head_, rows, hidden_keys_matter_));
    }
    const QueryBlock& block = *block_;
    in_block_ = row - block.rows.front();
    const std::optional<Expectation> whole = whole_row();
    const bool is_empty = query().visible == 0;
    log_total_ = {is_empty ? -kInfinity : kNan, !is_empty && !query().has_nan ? kInfinity : 0};
    if (!whole) {
      // The sum of products, then that of the weights, their rescaling, and the last steps.
      summed_ = sums_.value_bound().relative(query().live) +
                rounding_error(
                    static_cast<int>(query().live + (2 * static_cast<int64_t>(sums_.rescales())) + 8), kF32);
      bound_log_total();
    }
    for (int64_t column = 0; column < head_.v.columns(); ++column)
      expected.push_back(whole ? *whole : expect(block, column));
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
    log_total_ = {
        sums.top + logarithm,
        least > 0 ? std::max(portable::log(most), -portable::log(least)) + (2 * summed_) + steps : kInfinity};
  }

  double relative_joining_error(int64_t keys) const {
    const auto roundings = static_cast<double>(std::min<int64_t>(declaration_.matmul->splits, keys) + 2);
    return portable::expm1(roundings * rounding_error(1, *declaration_.matmul->split_sums));
  }

  // Each split's mean is rounded, weighed and added in the declared format. `weight` bounds the mean of |v|.
  double joining_error(int64_t keys, double weight, double largest, double other_errors) const {
    const Format& format = *declaration_.matmul->split_sums;
    if (&format == &kF32) return 0;
    const double size = std::fabs(head_.value_scale);
    return (relative_joining_error(keys) * ((std::min(weight, largest) * size) + other_errors)) +
           narrow_join_underflow(declaration_, size);
  }

  Expectation expect(const QueryBlock& block, int64_t column) const {
    if (std::isnan(head_.value_scale)) return {nan(), kNan};
    if (std::isinf(head_.value_scale)) return {nonfinite(), kNan};
    if (nonfinite_.empty() || nonfinite_[column].empty()) return expect_mean(column, hides_wild_key());
    double forced = 0;
    for (const Head::Entry& entry : nonfinite_[column]) {
      if (sums_.must_count(block, in_block_, entry.row)) forced += entry.value;
    }
    // Zero times a value that is not finite is NaN, unless a kernel skips that key.
    if (forced == 0) return expect_mean(column, true);
    forced *= head_.value_scale;
    return {accept_rounded(forced, encoding_, declaration_) | nan(), forced};
  }

  Expectation expect_mean(int64_t column, bool may_meet_nan) const {
    const ColumnSums sums = sums_.of_column(in_block_, column);
    const double lost = query().lost;
    const double least_total = query().least_total;
    const int64_t count = query().live;
    const double divisor = least_total - lost;
    const double shift = std::min(sums.moved / least_total, sums.furthest);
    const double underflow = static_cast<double>(count) * sums_.underflow_of_term();
    const double error =
        divisor > 0
            ? shift + ((sums.rounded + (lost * shift) + (summed_ * sums.weight) + underflow) / divisor)
            : kInfinity;
    const double exact = sums.mean * head_.value_scale;
    const double unjoined =
        ((error * (1 + 0x1p-10)) + (kReferenceError * sums.largest)) * std::fabs(head_.value_scale);
    const double joined = unjoined + joining_error(count, sums.weight / least_total, sums.largest, unjoined);
    const double bound = joined + head_.error_before_scale(std::fabs(exact) + joined, declaration_);
    // Until the maximum is known, every key may have the largest probability.
    const double peak =
        sums.magnitudes * sums_.lift() * std::max(1.0, std::fabs(head_.value_scale)) * (1 + summed_);
    if (!(bound < 0x1p126)) return any_mean(exact);
    const bool may_overflow_when_joined =
        declaration_.matmul->split_sums != &kF32 &&
        sums.largest * std::max(1.0, std::fabs(head_.value_scale)) * (1 + relative_joining_error(count)) >
            max_value(*declaration_.matmul->split_sums);
    const Expectation expected{
        accept_between(exact - bound, exact + bound, encoding_).with_either_zero(*encoding_.format), exact,
        bound};
    return may_meet_nan || may_overflow_when_joined || peak > sums_.largest_sum()
               ? expected.or_nonfinite(nonfinite())
               : expected;
  }

  const Declaration& declaration_;
  Encoding encoding_;
  HeadInputs head_;
  BlockSums sums_;
  int64_t end_row_;
  bool hidden_keys_matter_;
  std::vector<std::vector<Head::Entry>> nonfinite_;  // by column; empty if all of V is finite
  double largest_mean_;                              // of V under any weights, as a kernel computes it
  std::optional<QueryBlock> block_;
  // These describe the row that was expected last.
  int64_t in_block_ = 0;
  double summed_ = 0;  // the relative error of the additions
  struct {
    double exact = 0;
    double error = 0;
  } log_total_;
};

}  // namespace

std::unique_ptr<HeadBound> bound_of_head(const Problem& problem, int64_t head, const Declaration& declaration,
                                         int64_t end_row) {
  return std::make_unique<HeadAttention>(problem, head, declaration, end_row);
}

}  // namespace fpconform
