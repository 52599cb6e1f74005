#include "tests/references/slow_attention.h"

#include <bit>
#include <limits>

#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"

namespace fpconform::slow {
namespace {

constexpr Real kNoBound = std::numeric_limits<Real>::infinity();

// Returns exp(x) - 1 of "The bound", for a sum of `length` products of which `terms` are not zero.
Real relative_sum_error(const Accumulator& unit, Real length, Real terms) {
  const bool promotes = unit.promote_every != 0;
  const Real chain = promotes ? std::min<Real>(length, unit.promote_every) : length;
  const int kept_bits = std::min(unit.result_bits, unit.format->fraction_bits);
  const bool aligns = unit.alignment_bits != 0;
  const bool empty_steps_lose = aligns && unit.alignment_bits < kept_bits;
  const Real steps = std::min(std::ceil(chain / unit.terms), empty_steps_lose ? 2 * terms : terms);
  const Real step_fraction = std::ldexp(is_nearest(unit.rounding) ? 0.5L : 1.0L, -kept_bits);

  Real x = steps * step_fraction;
  if (aligns) x += (std::min(chain, terms) + steps) * std::ldexp(Real{1}, -unit.alignment_bits);
  if (aligns || promotes || unit.terms != 1 || step_fraction != kU) x += terms * kU;
  if (promotes) x += std::min(std::ceil(length / chain), terms) * 0x1p-22L;
  return std::expm1(x);
}

// Returns B of "When the bound is 0".
int surviving_bits(const Accumulator& unit) {
  const int kept_bits = std::min(unit.result_bits, unit.format->fraction_bits);
  return unit.alignment_bits == 0 ? kept_bits : std::min(kept_bits, unit.alignment_bits);
}

// Returns the largest power of two of which a term is a multiple. A term has at most 53 bits.
Real last_place(Real term) {
  int exponent = 0;
  const auto significand = static_cast<uint64_t>(std::ldexp(std::fabs(std::frexp(term, &exponent)), 53));
  return std::ldexp(Real{1}, exponent - 53 + std::countr_zero(significand));
}

// One way of "Dequantized operands".
struct Dequantizing {
  std::string_view tensors;  // the letters of those that are multiplied by their scales and rounded
  const Format* format = nullptr;
  bool rounds_scale = false;
};

// One head of q, k or v, as the matrix unit gets it.
class HeadOperand {
 public:
  HeadOperand(const Problem& problem, char name, int64_t query_head, const Dequantizing& way)
      : tensor_(problem.input(std::string(1, name))),
        head_(query_head * tensor_.spec().shape[0] / problem.input("q").spec().shape[0]) {
    const Tensor* const scales = problem.find_input(std::string("scale_") + name);
    if (scales == nullptr) return;
    scale_ = scales->value(scales->size() == 1 ? 0 : head_);
    if (!contains(way.tensors, name)) return;
    rounded_to_ = way.format;
    if (way.rounds_scale) scale_ = rounded(scale_, *way.format);
  }

  int64_t rows() const { return tensor_.spec().shape[1]; }
  int64_t columns() const { return tensor_.spec().shape[2]; }
  const Format& format() const { return rounded_to_ == nullptr ? tensor_.format() : *rounded_to_; }
  Real scale() const { return rounded_to_ == nullptr ? scale_ : 1; }
  Real at(int64_t row, int64_t column) const {
    const Real stored = tensor_.value((((head_ * rows()) + row) * columns()) + column);
    return rounded_to_ == nullptr ? stored : rounded(rounded(stored * scale_, kF32), *rounded_to_);
  }

 private:
  const Tensor& tensor_;
  int64_t head_;
  Real scale_ = 1;
  const Format* rounded_to_ = nullptr;
};

// A key that the query sees. Shares are those of the exact total of the query's weights.
struct SeenKey {
  int64_t row;  // of K and V; negative for the sink
  Real logit;
  Real error;          // n: a kernel's weight is off by a factor of at most exp(n)
  Real share = 0;      // p
  Real loss = 0;       // what rounding the kernel's weight can change, as a share
  Real magnitude = 0;  // with which the rounded weight counts in the sum of p * v
};

class QueryDefinition {
 public:
  QueryDefinition(const Problem& problem, const Declaration& declaration, int64_t head, int64_t query,
                  const Dequantizing& way)
      : problem_(problem),
        declaration_(declaration),
        unit_(*declaration.accumulator),
        head_(head),
        query_(query),
        q_(problem, 'q', head, way),
        k_(problem, 'k', head, way),
        v_(problem, 'v', head, way),
        sinks_(problem.find_input("sinks")),
        length_(k_.rows() + (sinks_ == nullptr ? 0 : 1)),
        tiles_(std::ceil(length_ / 8)) {
    for (int64_t row = 0; row < k_.rows(); ++row) {
      if (const Real mask = mask_at(row); std::isfinite(mask)) keys_.push_back(seen_key(row, mask));
    }
    if (sinks_ != nullptr) keys_.push_back(seen_key(-1, sinks_->value(head)));
    if (!keys_.empty()) weigh_keys();
  }

  QueryBounds bounds() const {
    QueryBounds found;
    if (keys_.empty()) return found;
    for (int64_t column = 0; column < v_.columns(); ++column) found.out.push_back(output(column));
    found.lse = log_sum_exp();
    return found;
  }

 private:
  Real mask_at(int64_t row) const {
    const std::string causal(problem_.attribute("causal"));
    const int64_t diagonal = causal == "top-left" ? query_ : query_ + k_.rows() - q_.rows();
    const Tensor* const window = problem_.find_input("window");
    if (causal != "none" && row > diagonal) return -kNoBound;
    if (window != nullptr && static_cast<double>(diagonal - row) >= window->value(0)) return -kNoBound;
    const Tensor* const mask = problem_.find_input("mask");
    if (mask == nullptr) return 0;
    const int64_t matrix = mask->spec().shape[0] == 1 ? 0 : head_;
    return mask->value((((matrix * q_.rows()) + query_) * k_.rows()) + row);
  }

  // A unit that aligns takes a subnormal factor for the least normal one.
  Real magnitude_of(Real factor, const Format& format) const {
    const bool is_raised = unit_.alignment_bits != 0 && factor != 0;
    return std::max(std::fabs(factor), is_raised ? least_normal(format) : 0);
  }

  // Each term of an f16 accumulator, and the step that adds it, may lose its least value.
  Real underflow_of(Real terms) const {
    return unit_.format == &kF16 ? 2 * terms * std::ldexp(least_normal(kF16), -surviving_bits(unit_)) : 0;
  }

  const Format& probability_format() const {
    const Format& declared = *declaration_.attention->probabilities;
    const bool follows_queries = &declared == &kF32 && unit_.weights != Weights::exact;
    const Format& queries = problem_.input("q").format();
    return follows_queries && queries.bits() == 16 ? queries : declared;
  }
  Real probability_scale() const {
    return probability_format().bits() == 8 ? declaration_.attention->probability_scale : 1;
  }

  // Returns the key with its logit, and with the error of that logit as source 1 begins it.
  SeenKey seen_key(int64_t row, Real mask) const {
    Real sum = 0;
    Real magnitude_sum = 0;
    Real terms = 0;
    Real common_place = kNoBound;
    for (int64_t d = 0; row >= 0 && d < q_.columns(); ++d) {
      const Real q = q_.at(query_, d);
      const Real k = k_.at(row, d);
      if (q * k == 0) continue;
      sum += q * k;
      magnitude_sum += magnitude_of(q, q_.format()) * magnitude_of(k, k_.format());
      terms += 1;
      common_place = std::min(common_place, last_place(q * k));
    }
    const bool is_exact = magnitude_sum < std::ldexp(common_place, surviving_bits(unit_) + 1);
    const Real relative =
        (is_exact ? 0 : relative_sum_error(unit_, q_.columns(), terms)) + ((terms + 8) * kU);

    const Real scale = problem_.scalar("alpha", 1) * q_.scale() * k_.scale();
    const Real gain = std::max<Real>(1, std::fabs(scale));
    const Real cap = problem_.scalar("softcap", 0);
    const Real logit = (cap == 0 ? scale * sum : cap * std::tanh(scale * sum / cap)) + mask;
    Real error = relative * magnitude_sum * std::fabs(scale);
    error += 8 * kU * std::fabs(mask);
    error += gain * underflow_of(terms);
    error +=
        2 * kU * cap * (declaration_.elementwise->function_ulps + declaration_.elementwise->tanh_ulps + 4);

    // These are the rows of "Rounded logits".
    if (const Format& narrow = *declaration_.attention->logits; &narrow != &kF32) {
      const Real count = cap == 0 ? 3 : 3 + 5;
      error += roundings(count, narrow) * (std::fabs(scale * sum) + error);
      error += roundings(2, narrow) * std::fabs(mask);
      error += (count + 3) * least_value(narrow) * gain * std::max<Real>(1, cap);
      if (mask != 0) error += roundings(1, narrow) * (std::fabs(logit) + error);
    }
    return {row, logit, error};
  }

  // Completes source 1 for each key, and finds its loss of source 2 and the relative error of source 3.
  void weigh_keys() {
    top_ = std::ranges::max(keys_, {}, &SeenKey::logit).logit;
    for (const SeenKey& key : keys_) total_ += std::exp(key.logit - top_);
    const Format& format = probability_format();
    const bool divides_first = declaration_.attention->logits != &kF32 && format.bits() == 16;
    // The share that a probability of 1 stands for, in the format.
    const Real share_of_one = 1 / probability_scale() / (divides_first ? 1 : total_);
    for (SeenKey& key : keys_) {
      key.error += (tiles_ + 2) * ((2 * kU * declaration_.elementwise->function_ulps) +
                                   (4 * kU * std::max(std::fabs(key.logit), std::fabs(top_))));
      key.share = std::exp(key.logit - top_) / total_;
      const Real most = key.share * std::exp(key.error);
      key.loss =
          std::max(unit_roundoff(format) * most, std::min(most, least_value(format) / 2 * share_of_one));
      const bool must_vanish = most * total_ * probability_scale() < least_value(format) / 2;
      const bool is_raised = unit_.alignment_bits != 0 && !must_vanish;
      key.magnitude = std::max(most + key.loss, is_raised ? least_normal(format) * share_of_one : 0);
      least_total_ += key.share * std::exp(-key.error);
      most_total_ += most;
      loss_ += key.loss;
    }
    const auto seen = static_cast<Real>(keys_.size());
    sum_error_ = relative_sum_error(unit_, length_, seen) + roundings(seen + (2 * (tiles_ + 1)) + 8);
  }

  Real value_at(const SeenKey& key, int64_t column) const { return key.row < 0 ? 0 : v_.at(key.row, column); }

  // Returns the relative error of joining splits, of which there are no more than keys.
  Real joining_error(Real keys) const {
    const Real splits = std::min<Real>(declaration_.matmul->splits, keys);
    return std::expm1((splits + 2) * roundings(1, *declaration_.matmul->split_sums));
  }

  // Any weights give a mean of V, and rounding at most doubles a probability.
  Bounded any_mean(Real exact) const {
    Real largest = 0;
    for (int64_t row = 0; row < v_.rows(); ++row) {
      for (int64_t column = 0; column < v_.columns(); ++column)
        largest = std::max(largest, std::fabs(v_.at(row, column) * v_.scale()));
    }
    const Real most =
        2 * largest * (1 + relative_sum_error(unit_, length_, length_)) * (1 + joining_error(length_));
    return {exact, kNoBound, {-most, most}, true};
  }

  Bounded output(int64_t column) const {
    Real mean = 0;
    for (const SeenKey& key : keys_) mean += key.share * value_at(key, column);
    const Real exact = mean * v_.scale();
    if (least_total_ <= loss_) return any_mean(exact);

    Real moved = 0;
    Real furthest = 0;
    Real lost = 0;
    Real magnitude_sum = 0;
    Real largest = 0;
    Real plain_sum = 0;
    for (const SeenKey& key : keys_) {
      const Real value = value_at(key, column);
      const Real distance = std::fabs(value - mean);
      moved += key.share * std::expm1(key.error) * distance;
      furthest = std::max(furthest, distance);
      lost += key.loss * std::max(std::fabs(value), distance);
      magnitude_sum += key.magnitude * magnitude_of(value, v_.format());
      largest = std::max(largest, std::fabs(value));
      plain_sum += std::fabs(value);
    }
    const auto seen = static_cast<Real>(keys_.size());
    const Real source_1 = std::min(moved / least_total_, furthest);
    const Real source_2 = (lost + (loss_ * source_1)) / (least_total_ - loss_);
    const Real source_3 = ((sum_error_ * magnitude_sum) + underflow_of(seen)) / (least_total_ - loss_);
    const Real scale = std::fabs(v_.scale());
    Real bound = (((source_1 + source_2 + source_3) * (1 + 0x1p-10L)) + (0x1p-36L * largest)) * scale;

    if (const Format& joined_in = *declaration_.matmul->split_sums; &joined_in != &kF32) {
      bound += joining_error(seen) * ((std::min(magnitude_sum / least_total_, largest) * scale) + bound);
      bound += (declaration_.matmul->splits + 2) * least_value(joined_in) * std::max<Real>(1, scale);
    }
    const Format& out = *problem_.find_output("out")->format;
    if (declaration_.matmul->scale_order == ScaleOrder::after_rounding && out.bits() == 16)
      bound += (unit_roundoff(out) * (std::fabs(exact) + bound)) + (least_value(out) * scale);

    // Until a kernel has met the maximum, any key may have the largest probability.
    const Real peak = plain_sum * probability_scale() * std::max<Real>(1, scale) * (1 + sum_error_);
    return {exact, bound, {exact - bound, exact + bound}, unit_.format == &kF16 && peak > max_value(kF16)};
  }

  Bounded log_sum_exp() const {
    const Real base = declaration_.attention->lse == LogSumExp::base_2 ? std::log(Real{2}) : 1;
    const Real exact = (top_ + std::log(total_)) / base;
    if (least_total_ <= loss_) return {exact, kNoBound, {-kNoBound, kNoBound}, true};
    Real error = std::max(std::log(most_total_ + loss_), -std::log(least_total_ - loss_)) + (2 * sum_error_);
    error += 2 * kU * declaration_.elementwise->function_ulps * (1 + std::log(total_ * probability_scale()));
    error += 8 * kU * (std::fabs(top_) + std::log(total_));
    return {exact, error / base, {exact - (error / base), exact + (error / base)}};
  }

  const Problem& problem_;
  const Declaration& declaration_;
  const Accumulator& unit_;
  int64_t head_;
  int64_t query_;
  HeadOperand q_;
  HeadOperand k_;
  HeadOperand v_;
  const Tensor* sinks_;
  Real length_;  // the count of keys, hidden or not, with the sink
  Real tiles_;   // R
  std::vector<SeenKey> keys_;
  Real top_ = 0;
  Real total_ = 0;  // of exp(logit - top_)
  // These are shares of total_: the least and the most that a kernel finds, and what its roundings change.
  Real least_total_ = 0;
  Real most_total_ = 0;
  Real loss_ = 0;
  Real sum_error_ = 0;
};

// Widens `bounded` to what another way allows. Its exact value stays that of the first way.
void take_in(Bounded& bounded, const Bounded& other) {
  bounded.bound = std::max(bounded.bound, std::fabs(other.exact - bounded.exact) + other.bound);
  bounded.interval = {std::min(bounded.interval.low, other.interval.low),
                      std::max(bounded.interval.high, other.interval.high)};
  bounded.may_overflow = bounded.may_overflow || other.may_overflow;
}

}  // namespace

QueryBounds bounds_of_query(const Problem& problem, const Declaration& declaration, int64_t head,
                            int64_t query) {
  const Format& queries = problem.input("q").format();
  const Format* const operands = declaration.matmul->operands;
  std::vector<Dequantizing> ways;
  for (const bool rounds_scale : {false, true}) {
    if (queries.bits() == 16 && problem.input("k").format().bits() < 16 &&
        declaration.accumulator->weights != Weights::exact)
      ways.push_back({"kv", &queries, rounds_scale});
    if (operands != &kF32)
      ways.insert(ways.end(), {{"kv", operands, rounds_scale}, {"qkv", operands, rounds_scale}});
  }
  QueryBounds bounds = QueryDefinition(problem, declaration, head, query, {}).bounds();
  for (const Dequantizing& way : ways) {
    const QueryBounds other = QueryDefinition(problem, declaration, head, query, way).bounds();
    for (size_t column = 0; column < bounds.out.size(); ++column)
      take_in(bounds.out[column], other.out[column]);
    take_in(bounds.lse, other.lse);
  }
  return bounds;
}

}  // namespace fpconform::slow
