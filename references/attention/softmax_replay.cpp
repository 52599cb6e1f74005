#include "references/attention/softmax_replay.h"

#include <cmath>
#include <numbers>

#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "framework/keys/matmul.h"
#include "references/attention/truths.h"
#include "references/numerics/lanes.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"
#include "references/numerics/sum_bound.h"
#include "references/replay/chains.h"

namespace fpconform {
namespace {

// Keys between two updates of the running maximum. The last stands for a maximum that is known beforehand.
constexpr std::array<int64_t, 5> kKeyTiles{128, 64, 32, 256, INT32_MAX};

// What a running maximum that lags makes of a row's largest probability, from 1/2 to 1. Rows that are alike
// lag alike.
double lag_of(const Order& order, double top) {
  if (order.dither == 1 || !std::isfinite(top)) return 1;
  const double phase = (4 * top) + (1 / order.dither);
  return portable::exp2(std::floor(phase) - phase);
}

// A head as the sharp tests see it. Entries that are not finite have become zeros, which gives the value of
// each output that a right kernel may leave finite.
class FiniteHead {
 public:
  FiniteHead(const Problem& problem, int64_t index, const Declaration& declaration)
      : inputs_(problem, index), declaration_(declaration), may_give_nan_(inputs_.may_give_nan(declaration)) {
    inputs_.v.take_nonfinite();
    spoiled_queries_ = rows_of(inputs_.q.take_nonfinite());
    spoiled_keys_ = rows_of(inputs_.k.take_nonfinite());
  }

  const HeadInputs& inputs() const { return inputs_; }

  // The proof alone says what the range of an f16 accumulator may do, and what a NaN may become in a format
  // that has none.
  bool can_replay() const {
    return declaration_.accumulator->format != &kF16 && (!may_give_nan_ || inputs_.out.has_nan());
  }

  AttentionTruths truths(const Region& region, Precision precision,
                         std::vector<float>* probabilities = nullptr) const {
    AttentionTruths all(inputs_, declaration_, region, precision);
    all.add_region(probabilities);
    for (size_t i = 0; may_give_nan_ && i < region.rows.size(); ++i) {
      const bool is_spoiled = has_spoiled_logit(region.rows[i]);
      for (Truth& truth : std::span(all.outputs).subspan(i * region.columns.size(), region.columns.size())) {
        truth.may_overflow = true;
        if (is_spoiled) truth.exact = kNan;
      }
    }
    return all;
  }

 private:
  static std::vector<int64_t> rows_of(const std::vector<Head::Entry>& entries) {
    std::vector<int64_t> rows;
    for (const Head::Entry& entry : entries) {
      if (rows.empty() || rows.back() != entry.row) rows.push_back(entry.row);
    }
    return rows;
  }

  bool has_spoiled_logit(int64_t row) const {
    return std::ranges::binary_search(spoiled_queries_, row) ||
           std::ranges::any_of(spoiled_keys_,
                               [&](int64_t key) { return inputs_.mask_at(row, key) != -kInfinity; });
  }

  HeadInputs inputs_;
  const Declaration& declaration_;
  bool may_give_nan_;
  std::vector<int64_t> spoiled_queries_;
  std::vector<int64_t> spoiled_keys_;
};

// The steps from a sum to a logit, in one replay of a kernel that rounds them to the declared format.
class LogitRoundings {
 public:
  // Kernels differ in whether they round the scale, and in whether they take the mask to base 2.
  LogitRoundings(const HeadInputs& head, const Format& format, int number, double dither)
      : head_(head),
        bits_(format.fraction_bits),
        dither_(dither),
        scale_(number % 4 == 2 ? keep_bits(head.logit_scale, bits_) : head.logit_scale),
        to_base_2_(number % 4 == 3 ? keep_bits(std::numbers::log2e, bits_) : 0) {}

  double logit(double sum, double mask) const {
    double value = rounded(rounded(sum) * scale_);
    if (const double cap = head_.soft_cap; cap != 0)
      value = rounded(rounded(portable::tanh(rounded(value / cap))) * cap);
    if (mask == 0) return value;
    return rounded(value + (to_base_2_ == 0 ? mask : rounded(mask * to_base_2_) / std::numbers::log2e));
  }

 private:
  double rounded(double value) const {
    return std::isfinite(value) ? keep_bits(value * dither_, bits_) / dither_ : value;
  }

  const HeadInputs& head_;
  int bits_;
  double dither_;
  double scale_;
  double to_base_2_;  // 0 if the mask stays as it is
};

class AttentionReplayer final : public Replayer {
 public:
  AttentionReplayer(const FiniteHead& head, const Declaration& declaration, const Region& region)
      : head_(head.inputs()),
        declaration_(declaration),
        rows_(region.rows),
        keys_(head_.k.rows()),
        logits_(*declaration.accumulator, queries(),
                {&head_.k.format(), keys_, {head_.k.values().begin(), head_.k.values().end()}}),
        values_{&head_.v.format(), std::ssize(region.columns)} {
    values_.values.resize(region.columns.size() * static_cast<size_t>(keys_));
    std::vector<float> by_key;
    by_key.reserve(values_.values.size());
    for (int64_t key = 0; key < keys_; ++key) {
      for (const int64_t column : region.columns) by_key.push_back(head_.v.row(key)[column]);
    }
    lanes::transpose(by_key.data(), keys_, values_.rows, values_.values.data(), keys_);
    Factors exact{&kF32, std::ssize(rows_)};
    AttentionTruths known = head.truths(region, Precision::f64, &exact.values);
    truths = std::move(known.outputs);
    const Accumulator& accumulator = *declaration.accumulator;
    last_place = power_of_two(-accumulator.exact_bits());
    const int64_t chain = accumulator.promote_every == 0 ? keys_ : std::min(keys_, accumulator.promote_every);
    unseen = unseen_loss(accumulator, chain) + (last_place * known.largest_norm);
    if (declaration.matmul->split_sums != &kF32) in_f32_.emplace(Accumulator{}, std::move(exact), values_);
  }

  ReplayErrors replay(int number) const override {
    const Order order = order_of(number, keys_);
    const int64_t tile = kKeyTiles[static_cast<size_t>(number) % kKeyTiles.size()];
    const OnlineSoftmax weights = weigh(logits_of(number), order, tile, number % 2 == 1);
    ReplayErrors errors(truths.size(), keys_);
    const std::vector<double> sums = weighted_sums(weights, order, tile, errors);
    if (in_f32_) {
      add_errors_of_joining(*in_f32_, order, declaration_, std::vector<double>(sums.size()),
                            head_.value_scale, errors);
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const double mean = sums[i] / weights.divisors[i / static_cast<size_t>(values_.rows)];
      errors.totals[i] += (mean * head_.value_scale) - truths[i].exact;
    }
    return errors;
  }

 private:
  // What an online softmax makes of the logits.
  struct OnlineSoftmax {
    Factors probabilities;
    std::vector<double> rescalings;  // [row][tile], of the sums so far
    std::vector<double> divisors;
  };

  Factors queries() const {
    Factors factors{&head_.q.format(), std::ssize(rows_)};
    for (const int64_t row : rows_)
      factors.values.insert(factors.values.end(), head_.q.row(row), head_.q.row(row) + head_.q.columns());
    return factors;
  }

  std::vector<double> logits_of(int number) const {
    const Order order = order_of(number, head_.q.columns());
    std::vector<double> logits(logits_.size());
    std::vector<double> chain(logits.size());
    const int64_t parts = std::max(order.splits, ceil_div(head_.q.columns(), logits_.length()));
    for (int64_t index = 0; index < parts; ++index) {
      std::ranges::fill(chain, 0);
      logits_.add(order.part(index, parts), order.dither, chain);
      for (size_t i = 0; i < logits.size(); ++i) logits[i] += chain[i];
    }
    const LogitRoundings narrow(head_, *declaration_.attention->logits, number, order.dither);
    std::vector<double> masks(logits.size());
    for (int64_t i = 0; i < std::ssize(rows_); ++i)
      head_.write_masks(rows_[i], 0, keys_, &masks[i * keys_], 1);
    for (int64_t i = 0; i < std::ssize(logits); ++i) {
      const double mask = masks[i];
      if (mask == -kInfinity) {
        logits[i] = mask;
      } else if (declaration_.attention->logits == &kF32) {
        logits[i] = head_.capped(logits[i] * head_.logit_scale) + mask;
      } else {
        logits[i] = narrow.logit(logits[i], mask);
      }
    }
    return logits;
  }

  // What the largest probability of a row is when it is rounded.
  double lift_of(std::span<const double> logits, const Order& order) const {
    const double top = std::ranges::max(logits);
    const double lag = lag_of(order, top);
    if (!may_divide_before_rounding(declaration_) || !std::isfinite(top))
      return (declaration_.attention->probabilities->bits() > 8 ? 1
                                                                : declaration_.attention->probability_scale) *
             lag;
    double total = 0;
    for (const double logit : logits) total += portable::exp(logit - top);
    return lag / total;
  }

  OnlineSoftmax weigh(const std::vector<double>& logits, const Order& order, int64_t tile,
                      bool divides_by_rounded) const {
    const Format& format = *declaration_.attention->probabilities;
    OnlineSoftmax weights{{&format, std::ssize(rows_), std::vector<float>(logits.size())}};
    for (int64_t first = 0; first < std::ssize(logits); first += keys_) {
      double top = std::numeric_limits<double>::lowest();
      const double lift = lift_of(std::span(logits).subspan(first, keys_), order);
      double divisor = 0;
      for (int64_t done = 0; done < keys_; done += tile) {
        const std::span keys = std::span(order.positions).subspan(done, std::min(tile, keys_ - done));
        const double old_top = top;
        for (const int64_t key : keys) top = std::max(top, logits[first + key]);
        divisor *= weights.rescalings.emplace_back(portable::exp(old_top - top));
        for (const int64_t key : keys) {
          const double probability = portable::exp(logits[first + key] - top) * lift;
          const double rounded = &format == &kF32 && std::isfinite(probability)
                                     ? static_cast<float>(probability)
                                     : decode(format, nearest_code(probability, format));
          weights.probabilities.values[first + key] = static_cast<float>(rounded);
          divisor = keep_bits(divisor + (divides_by_rounded ? rounded : probability), kF32.fraction_bits);
        }
      }
      weights.divisors.push_back(divisor);
    }
    return weights;
  }

  // Returns, for each row and tile, the factor from a running sum in that tile to the output.
  std::vector<double> factors_to_output(const OnlineSoftmax& weights, int64_t tiles) const {
    std::vector<double> factors(weights.rescalings.size());
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      double factor = head_.value_scale / weights.divisors[row];
      for (int64_t at = ((row + 1) * tiles) - 1; at >= row * tiles; --at) {
        factors[at] = factor;
        factor *= weights.rescalings[at];
      }
    }
    return factors;
  }

  std::vector<double> weighted_sums(const OnlineSoftmax& weights, const Order& order, int64_t tile,
                                    ReplayErrors& errors) const {
    const Chains products(*declaration_.accumulator, weights.probabilities, values_);
    const int64_t length = std::min(products.length(), ceil_div(keys_, order.splits));
    const int64_t tiles = ceil_div(keys_, tile);
    const std::vector<double> of_tiles = factors_to_output(weights, tiles);
    std::vector<double> to_output(truths.size());
    std::vector<double> totals(truths.size());
    std::vector<double> chain(truths.size());
    for (int64_t done = 0; done < keys_;) {
      for (int64_t i = 0; done % tile == 0 && i < std::ssize(chain); ++i) {
        const int64_t at = (i / values_.rows * tiles) + (done / tile);
        const double factor = weights.rescalings[at];
        to_output[i] = of_tiles[at];
        chain[i] = keep_bits(chain[i] * factor, kF32.fraction_bits);
        totals[i] *= factor;
      }
      const int64_t count = std::min({keys_ - done, tile - (done % tile), length - (done % length)});
      products.add(std::span(order.positions).subspan(done, count), 1, chain, {errors, done, to_output});
      done += count;
      for (size_t i = 0; (done % length == 0 || done == keys_) && i < chain.size(); ++i)
        totals[i] = keep_bits(totals[i] + std::exchange(chain[i], 0), kF32.fraction_bits);
    }
    return totals;
  }

  const HeadInputs& head_;
  const Declaration& declaration_;
  std::vector<int64_t> rows_;
  int64_t keys_;
  Chains logits_;
  Factors values_;  // [column][key]
  std::optional<Chains> in_f32_;
};

class ReplayableHead final : public Replayable {
 public:
  ReplayableHead(const Problem& problem, int64_t index, const Declaration& declaration)
      : finite_(problem, index, declaration), head_(finite_.inputs()), declaration_(declaration) {}

  bool can_replay() const { return finite_.can_replay(); }

  void estimate(const Region& region, const std::function<void(const Estimator&)>& use) const override {
    use_as_estimates(finite_.truths(region, Precision::f32).outputs, std::ssize(region.columns), use);
  }

  std::unique_ptr<Replayer> replayer(const Region& region) const override {
    return std::make_unique<AttentionReplayer>(finite_, declaration_, region);
  }

  double cost(int64_t rows, int64_t columns) const override {
    // An exponential and its rounding take about as long as this many terms.
    constexpr double kOfProbability = 4;
    const Accumulator& accumulator = *declaration_.accumulator;
    const double of_key =
        kOfProbability +
        (static_cast<double>(head_.q.columns()) *
         Chains::cost(accumulator, head_.q.format(), head_.k.format())) +
        (static_cast<double>(columns) *
         Chains::cost(accumulator, *declaration_.attention->probabilities, head_.v.format()));
    return static_cast<double>(head_.k.rows()) *
           ((static_cast<double>(rows) * of_key) + (static_cast<double>(columns) / 2));
  }

 private:
  FiniteHead finite_;
  const HeadInputs& head_;
  const Declaration& declaration_;
};

}  // namespace

ReplayableMatrices replayable_attention(const Problem& problem, const Declaration& declaration) {
  return [&](int64_t index) {
    auto head = std::make_unique<ReplayableHead>(problem, index, declaration);
    return head->can_replay() ? std::move(head) : nullptr;
  };
}

}  // namespace fpconform
