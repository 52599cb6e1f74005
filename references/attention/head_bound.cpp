#include "references/attention/head_bound.h"

#include <cmath>
#include <numbers>

#include "references/attention/head.h"
#include "references/numerics/rounding.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {
namespace {

constexpr double kUnit = 0x1p-24;
// On the way from a raw sum to an exponential: three scales, log2(e), the mask, the maximum and a spare two.
constexpr int kArgumentRoundings = 8;
// The running maximum changes at most once in so many keys.
constexpr int64_t kLeastTile = 8;
// Covers the float64 arithmetic of this file, and weights that underflow f32.
constexpr double kReferenceError = 0x1p-36;

struct Key {
  int64_t index;
  double logit;
  double logit_error;         // a kernel's weight for it may be off by the factor exp(logit_error)
  double probability = 0;     // of all keys' together, 1
  double excess = 0;          // how much larger than that the kernel's may be
  bool may_overflow = false;  // the sum of its logit, in the accumulator
};

// What the keys of one query add up to, in each column of V. Each is a vector, so that one pass over V fills
// all.
struct ColumnSums {
  void reset(size_t columns) {
    for (std::vector<double>* each : {&mean, &moved, &furthest, &largest, &magnitudes, &rounded, &weight})
      each->assign(columns, 0);
    lost = 0;
  }

  std::vector<double> mean;
  std::vector<double> moved;     // by wrong weights, which divisor and dividend share
  std::vector<double> furthest;  // that a weighted mean can move
  std::vector<double> largest;
  std::vector<double> magnitudes;
  std::vector<double> rounded;  // by rounding the probabilities, which the divisor may or may not see
  std::vector<double> weight;
  double lost = 0;
  double summed = 0;  // the relative error of the additions
};

double largest_magnitude(const Head& head) {
  double largest = 0;
  for (const double value : head.values())
    largest = std::isnan(value) ? kInfinity : std::max(largest, std::fabs(value));
  return largest;
}

class HeadAttention final : public HeadBound {
 public:
  HeadAttention(const Problem& problem, int64_t head, const Declaration& declaration)
      : declaration_(declaration),
        encoding_(problem.out_encoding()),
        head_(problem, head),
        logit_bound_(declaration.accumulator, head_.q.columns(), 0, 0, 0),
        logit_errors_(logit_bound_, head_.q.columns()),
        value_bound_(declaration.accumulator, head_.k.rows(), 0, 0, 0),
        has_finite_values_(std::isfinite(largest_magnitude(head_.v) * head_.value_scale)),
        has_tame_logits_(!has_narrow_range() && largest_magnitude(head_.q) * largest_magnitude(head_.k) *
                                                        static_cast<double>(head_.q.columns()) *
                                                        std::fabs(head_.logit_scale) <
                                                    0x1p125) {}

  void expect_row(int64_t row, std::vector<Expectation>& expected) override {
    std::vector<Key> keys = visible_keys(row);
    std::optional<Expectation> whole = whole_row(row, keys);
    log_total_ = {keys.empty() ? -kInfinity : kNan,
                  whole && whole->set.has_range() && !keys.empty() ? kInfinity : 0};
    if (!whole) {
      weigh(keys);
      sum_columns(keys);
      bound_log_total(keys);
    }
    for (int64_t column = 0; column < head_.v.columns(); ++column)
      expected.push_back(whole ? *whole : expect(keys, column));
  }

  Expectation expect_log_sum_exp(const Format& format) const override {
    const double factor = declaration_.lse == LogSumExp::base_2 ? std::numbers::log2e : 1;
    const double exact = factor * log_total_.exact;
    const double bound = factor * log_total_.error;
    if (std::isinf(bound)) return {Acceptance::anything(format), exact, bound};
    if (std::isnan(exact)) return {Acceptance::only_nan(), exact};
    // Kernels mark a query that sees no key with either infinity.
    if (std::isinf(exact))
      return {{.nan = allows(declaration_.masked_row, MaskedRow::nan), .ends = format.max_code() + 1}, exact};
    return {accept_between(exact - bound, exact + bound, {&format}).with_either_zero(format), exact, bound};
  }

  std::vector<Element> describe(int64_t row, int64_t column) override {
    const std::vector<Key> keys = visible_keys(row);
    if (keys.empty()) return {};
    return {head_.v.element(std::ranges::max(keys, {}, &Key::logit).index, column)};
  }

 private:
  double rescales() const { return static_cast<double>(ceil_div(head_.k.rows(), kLeastTile) + 1); }

  // The range of f32 is covered by kReferenceError and by the limits of 2^126.
  bool has_narrow_range() const { return declaration_.accumulator.format == &kF16; }
  bool overflows(double peak) const { return has_narrow_range() && peak > logit_bound_.largest(); }
  // Each term, and each step that adds one, may lose up to the accumulator's least value.
  double underflow_of(int64_t terms) const {
    return has_narrow_range() ? static_cast<double>(2 * terms) * power_of_two(logit_bound_.underflow_bit())
                              : 0;
  }

  Key key_at(int64_t row, int64_t key, double mask) {
    const double floor_q = logit_bound_.weight_floor(head_.q.format());
    const double floor_k = logit_bound_.weight_floor(head_.k.format());
    double sum = 0;
    double weight = 0;
    int64_t terms = 0;
    int lowest = 1000;
    for (int64_t d = 0; d < head_.q.columns() && key < head_.keys; ++d) {
      const double term = head_.q.at(row, d) * head_.k.at(key, d);
      if (term == 0) continue;
      sum += term;
      weight +=
          std::max(std::fabs(head_.q.at(row, d)), floor_q) * std::max(std::fabs(head_.k.at(key, d)), floor_k);
      lowest = std::min(lowest, lowest_bit(term));
      ++terms;
    }
    const double in_unit = leading_bit(weight) < logit_bound_.chain_limit(lowest) ? 0 : logit_errors_(terms);
    // A kernel that scales its operands first rounds each term, and each partial sum.
    const double relative = in_unit + (static_cast<double>(terms + kArgumentRoundings) * kUnit);
    const double gain = std::max(1.0, std::fabs(head_.logit_scale));
    const double underflow = gain * underflow_of(terms);
    return {.index = key,
            .logit = head_.capped(head_.logit_scale * sum) + mask,
            .logit_error = (relative * weight * std::fabs(head_.logit_scale)) +
                           (kArgumentRoundings * kUnit * std::fabs(mask)) + underflow +
                           head_.cap_error(declaration_),
            .may_overflow = overflows(weight * gain * (1 + relative))};
  }

  std::vector<Key> visible_keys(int64_t row) {
    std::vector<Key> keys;
    for (int64_t key = 0; key < head_.k.rows(); ++key) {
      const double mask = head_.mask_at(row, key);
      if (mask != -kInfinity) keys.push_back(key_at(row, key, mask));
    }
    return keys;
  }

  Expectation anything() const { return {Acceptance::anything(*encoding_.format), kNan, kInfinity}; }
  Acceptance nan() const { return accept_rounded(kNan, encoding_, declaration_); }

  // For a row whose outputs do not depend on V.
  std::optional<Expectation> whole_row(int64_t row, const std::vector<Key>& keys) {
    if (keys.empty()) {
      Acceptance set;
      if (allows(declaration_.masked_row, MaskedRow::zero))
        set = Acceptance::only(0).with_either_zero(*encoding_.format);
      return Expectation{allows(declaration_.masked_row, MaskedRow::nan) ? set | nan() : set};
    }
    if (std::ranges::any_of(keys, [](const Key& key) { return std::isnan(key.logit); }))
      return Expectation{nan(), kNan};
    if (std::ranges::any_of(keys, &Key::may_overflow)) return anything();
    // A kernel may add minus infinity to the logit of a hidden key, which hides no NaN.
    const bool hides_keys = head_.mask || head_.causal != Causal::none || head_.window > 0;
    for (int64_t key = 0; hides_keys && !has_tame_logits_ && key < head_.k.rows(); ++key) {
      const Key unmasked = key_at(row, key, 0);
      if (unmasked.may_overflow || !(std::fabs(unmasked.logit) < 0x1p126)) return anything();
    }
    return std::fabs(std::ranges::max(keys, {}, &Key::logit).logit) < 0x1p126 ? std::nullopt
                                                                              : std::optional(anything());
  }

  void weigh(std::vector<Key>& keys) {
    const double top = std::ranges::max(keys, {}, &Key::logit).logit;
    std::erase_if(keys, [](const Key& key) { return key.logit == -kInfinity; });
    total_ = 0;
    for (const Key& key : keys) total_ += std::exp(key.logit - top);
    least_total_ = 0;
    for (Key& key : keys) {
      const double size = std::max(std::fabs(key.logit), std::fabs(top));
      key.logit_error += (rescales() + 1) * ((2 * kUnit * declaration_.function_ulps) + (4 * kUnit * size));
      key.probability = std::exp(key.logit - top) / total_;
      key.excess = (std::exp(std::min(key.logit - top + key.logit_error, 600.0)) / total_) - key.probability;
      least_total_ += key.probability * std::exp(-key.logit_error);
    }
  }

  // The total is off by its terms' errors, by their rounding if it sees that, and by its additions.
  void bound_log_total(const std::vector<Key>& keys) {
    const double top = std::ranges::max(keys, {}, &Key::logit).logit;
    double most = 1 + sums_.lost;
    for (const Key& key : keys) most += key.excess;
    const double least = least_total_ - sums_.lost;
    const double logarithm = std::log(total_);
    const double steps = (2 * kUnit * declaration_.function_ulps * (1 + logarithm + std::log(lift()))) +
                         (kArgumentRoundings * kUnit * (std::fabs(top) + logarithm));
    log_total_ = {
        top + logarithm,
        least > 0 ? std::max(std::log(most), -std::log(least)) + (2 * sums_.summed) + steps : kInfinity};
  }

  double lift() const { return declaration_.probabilities->bits() > 8 ? 1 : declaration_.probability_scale; }

  // No kernel may round its probability to zero, and so none may skip it.
  bool must_count(const Key& key) const {
    return key.probability * std::exp(-2 * key.logit_error) * total_ * lift() >=
           power_of_two(declaration_.probabilities->min_exponent());
  }

  // Each split's mean is rounded, weighed and added in the declared format. `weight` bounds the mean of |v|.
  double joining_error(int64_t keys, double weight, double largest, double other_errors) const {
    const Format& format = *declaration_.split_sums;
    if (&format == &kF32) return 0;
    const double size = std::fabs(head_.value_scale);
    const auto roundings = static_cast<double>(std::min<int64_t>(declaration_.splits, keys) + 2);
    const double relative = std::expm1(roundings * rounding_error(1, format));
    if (largest * std::max(1.0, size) * (1 + relative) > max_value(format)) return kInfinity;
    return (relative * ((std::min(weight, largest) * size) + other_errors)) +
           narrow_join_underflow(declaration_, size);
  }

  void sum_columns(const std::vector<Key>& keys) {
    const auto columns = static_cast<size_t>(head_.v.columns());
    sums_.reset(columns);
    for (const Key& key : keys) {
      const double* const values = &head_.v.values()[static_cast<size_t>(key.index) * columns];
      for (size_t column = 0; column < columns; ++column)
        sums_.mean[column] += key.probability * values[column];
    }
    const Format& format = *declaration_.probabilities;
    const double relative = power_of_two(-format.fraction_bits - 1);
    const double vanishing = magnitude_value(format, 1) / 2 / lift() / total_;
    // A matrix unit aligns a subnormal probability or value like the least normal one.
    const double least_probability = value_bound_.weight_floor(format) / lift() / total_;
    for (const Key& key : keys) {
      const double most = key.probability + key.excess;
      const double error = std::max(relative * most, std::min(most, vanishing));
      sums_.lost += error;
      add_values(key, error, std::max(most + error, most < vanishing ? 0 : least_probability));
    }
    const auto count = std::ssize(keys);
    // The sum of products, then that of the weights, their rescaling, and the last steps.
    sums_.summed = value_bound_.relative(count) +
                   rounding_error(static_cast<int>(count + (2 * static_cast<int64_t>(rescales())) + 8), kF32);
  }

  void add_values(const Key& key, double error, double aligned_probability) {
    const size_t columns = sums_.mean.size();
    const double* const values = &head_.v.values()[static_cast<size_t>(key.index) * columns];
    const double least_value = value_bound_.weight_floor(head_.v.format());
    const double excess = key.excess;
    for (size_t column = 0; column < columns; ++column) {
      const double value = std::fabs(values[column]);
      const double distance = std::fabs(values[column] - sums_.mean[column]);
      sums_.moved[column] += excess * distance;
      sums_.furthest[column] = std::max(sums_.furthest[column], distance);
      sums_.largest[column] = std::max(sums_.largest[column], value);
      sums_.magnitudes[column] += value;
      sums_.rounded[column] += error * std::max(value, distance);
      sums_.weight[column] += value == 0 ? 0 : aligned_probability * std::max(value, least_value);
    }
  }

  std::optional<Expectation> expect_nonfinite(const std::vector<Key>& keys, int64_t column) const {
    const auto brings_nan = [&](const Key& key) {
      return (std::isnan(head_.v.at(key.index, column)) || std::isnan(head_.value_scale)) && must_count(key);
    };
    if (std::ranges::any_of(keys, brings_nan)) return Expectation{nan(), kNan};
    // Zero times a value that is not finite is NaN, unless a kernel skips that key.
    for (int64_t key = 0; key < head_.v.rows(); ++key) {
      if (!std::isfinite(head_.v.at(key, column) * head_.value_scale)) return anything();
    }
    return std::nullopt;
  }

  Expectation expect(const std::vector<Key>& keys, int64_t column) const {
    if (const std::optional<Expectation> special =
            has_finite_values_ ? std::nullopt : expect_nonfinite(keys, column))
      return *special;
    const double lost = sums_.lost;
    const double summed = sums_.summed;
    const double largest = sums_.largest[column];
    const double weight = sums_.weight[column];
    const auto count = std::ssize(keys);
    const double divisor = least_total_ - lost;
    const double shift = std::min(sums_.moved[column] / least_total_, sums_.furthest[column]);
    const double error =
        divisor > 0
            ? shift + ((sums_.rounded[column] + (lost * shift) + (summed * weight) + underflow_of(count)) /
                       divisor)
            : kInfinity;
    const double exact = sums_.mean[column] * head_.value_scale;
    const double unjoined =
        ((error * (1 + 0x1p-10)) + (kReferenceError * largest)) * std::fabs(head_.value_scale);
    const double joined = unjoined + joining_error(count, weight / least_total_, largest, unjoined);
    const double bound = joined + head_.error_before_scale(std::fabs(exact) + joined, declaration_);
    // Until the maximum is known, every key may have the largest probability.
    const double peak =
        sums_.magnitudes[column] * lift() * std::max(1.0, std::fabs(head_.value_scale)) * (1 + summed);
    if (overflows(peak) || !(bound < 0x1p126))
      return {Acceptance::anything(*encoding_.format), exact, kInfinity};
    return {accept_between(exact - bound, exact + bound, encoding_).with_either_zero(*encoding_.format),
            exact, bound};
  }

  const Declaration& declaration_;
  Encoding encoding_;
  HeadInputs head_;
  SumBound logit_bound_;
  RelativeErrors logit_errors_;
  SumBound value_bound_;
  bool has_finite_values_;
  bool has_tame_logits_;  // none can be NaN or overflow, so those of hidden keys do not matter
  ColumnSums sums_;       // of the row that was weighed last
  // Of the row that was weighed last: the sum of exp(logit - top), and the least share of it in a kernel.
  double total_ = 0;
  double least_total_ = 0;
  struct {
    double exact = 0;
    double error = 0;
  } log_total_;
};

}  // namespace

std::unique_ptr<HeadBound> bound_of_head(const Problem& problem, int64_t head,
                                         const Declaration& declaration) {
  return std::make_unique<HeadAttention>(problem, head, declaration);
}

}  // namespace fpconform
