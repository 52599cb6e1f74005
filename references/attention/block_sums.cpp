#include "references/attention/block_sums.h"

#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "framework/keys/elementwise.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"

namespace fpconform {
namespace {

constexpr double kF32Rounding = 0x1p-24;
// The running maximum changes at most once in so many keys.
constexpr int64_t kLeastTile = 8;
// Summing for one output takes about as long as for so many outputs of a whole block.
constexpr int64_t kCostOfSingleSum = 64;

// What an error n in its exponent can make of a probability p.
struct Perturbed {
  double most;    // p exp(n)
  double excess;  // p (exp(n) - 1)
  double least;   // p exp(-n)
};

// Most errors are below this. Their exponentials then share one short series, whose first missing term is
// below 2^-54.
constexpr double kSmallError = 0x1p-4;

Perturbed perturbed_slightly(double probability, double error) {
  const double square = error * error;
  const double even =
      square * (0.5 + (square * ((1.0 / 24) + (square * ((1.0 / 720) + (square * (1.0 / 40320)))))));
  const double odd =
      error * (1 + (square * ((1.0 / 6) + (square * ((1.0 / 120) + (square * (1.0 / 5040)))))));
  const double excess = probability * (even + odd);
  return {probability + excess, excess, probability * (1 + (even - odd))};
}

}  // namespace

BlockSums::BlockSums(const HeadInputs& head, const Declaration& declaration)
    : head_(head),
      softmax_(head),
      declaration_(declaration),
      logit_bound_(*declaration.accumulator, head.q.columns(), 0, 0, 0),
      value_bound_(*declaration.accumulator, head.k.rows(), 0, 0, 0),
      of_values_(head) {
  for (int64_t terms = 0; terms <= head.q.columns(); ++terms)
    logit_errors_.push_back(logit_bound_.relative(terms));
}

double BlockSums::rescales() const { return static_cast<double>(ceil_div(head_.k.rows(), kLeastTile) + 1); }

void BlockSums::sum(QueryBlock chosen, Precision precision) {
  softmax_.choose(std::move(chosen));
  for (RawVector<double>* const each : {&errors_, &excesses_, &roundings_, &aligned_})
    each->resize(block().pairs());
  find_softmax();
  start_error_sums(block().is_flat() ? Precision::f64 : precision);
  extremes_.reset(block().height() * head_.v.columns());
  shared_extremes_.reset(head_.v.columns());
  for (const Strip& strip : block().strips) {
    if (rounds_logits()) add_logit_roundings(strip);
    if (add_errors_of_exponentials(strip) < kSmallError) {
      weigh(strip, [](double probability, double error, double /*exponent*/, double /*per_total*/) {
        return perturbed_slightly(probability, error);
      });
    } else {
      weigh(strip, [](double probability, double error, double exponent, double per_total) {
        // Any exponent near 600 makes the bound useless, and the cap keeps the sums finite.
        const double most = exp_in_lanes(std::min(exponent + error, 600.0)) * per_total;
        return Perturbed{most, most - probability, probability * exp_in_lanes(-error)};
      });
    }
    add_error_sums(strip);
    add_extremes(strip);
  }
  for (int64_t i = 0; i < block().height(); ++i) extremes_.add(i * head_.v.columns(), shared_extremes_);
}

// The errors of the logits' sums are found on the way.
void BlockSums::find_softmax() {
  queries_.assign(block().rows.size(), {});
  LogitSums logits(head_, block(), ElementMap::weight(logit_bound_.weight_floor(head_.q.format())),
                   ElementMap::weight(logit_bound_.weight_floor(head_.k.format())));
  softmax_.find([&](const Strip& strip, double* sums) {
    logits.find(strip, sums, &errors_[strip.first_pair]);
    find_errors_of_sums(strip, logits.terms());
  });
  for (int64_t i = 0; i < block().height(); ++i)
    static_cast<QuerySoftmax&>(queries_[i]) = softmax_.of_query(i);
}

// Replaces the weight of each logit's sum by the logit's error so far, and notes what may overflow.
void BlockSums::find_errors_of_sums(const Strip& strip, const TermCounter& terms) {
  // This array is free until weigh() fills it.
  double* const in_unit = excesses_.data();
  for (int64_t at = 0; at < strip.pairs; ++at) in_unit[at] = logit_errors_[terms.counts[at]];
  OfQueries overflows{};
  OfQueries wild{};
  vectorized([&, in_unit, height = block().height(), pairs = strip.pairs, size = std::fabs(head_.logit_scale),
              chain_limit = logit_bound_.chain_limit(0), cap_error = head_.cap_error(declaration_),
              underflow = underflow_of_term(), largest = largest_sum(), errors = &errors_[strip.first_pair],
              counts = terms.counts.data(), lowest_bits = terms.lowest_bits.data(),
              masks = softmax_.masks(strip)] {
    const double gain = std::max(1.0, size);
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t at = 0; at < pairs; ++at) {
      const double count = counts[at];
      const double unit_error = in_unit[at];
      // The unit loses nothing if the terms fit a chain. But a kernel that scales its operands first rounds
      // each term, and each partial sum.
      const double weight = errors[at];
      const double relative = (leading_bit(weight) < lowest_bits[at] + chain_limit ? 0 : unit_error) +
                              ((count + kArgumentRoundings) * kF32Rounding);
      errors[at] = (relative * weight * size) + (kArgumentRoundings * kF32Rounding * std::fabs(masks[at])) +
                   (gain * (count * underflow)) + cap_error;
      // A pair gets 2 if its sum may overflow, and else 1 if it is wild all the same.
      in_unit[at] = weight * gain * (1 + relative) > largest ? 2 : one_if(!(weight * gain < 0x1p126));
    }
    if (sum_in_lanes(pairs, [=](int64_t at) { return in_unit[at]; }) == 0) return;
    for (int64_t first = 0; first < pairs; first += height) {
      for (int64_t i = 0; i < height; ++i) {
        wild[i] += in_unit[first + i];
        overflows[i] += one_if(in_unit[first + i] == 2) * one_if(masks[first + i] != -kInfinity);
      }
    }
  });
  for (int64_t i = 0; i < block().height(); ++i) {
    if (overflows[i] > 0) queries_[i].may_overflow = true;
    if (wild[i] > 0) queries_[i].has_wild_key = true;
  }
}

void BlockSums::add_logit_roundings(const Strip& strip) {
  const Format& format = *declaration_.attention->logits;
  const double size = std::fabs(head_.logit_scale);
  const double gain = std::max(1.0, size);
  const double safe = largest_safe_logit(declaration_);
  // A kernel rounds the sum, the scale and their product; then a cap's quotient, its tanh, their product and
  // two constants.
  const int roundings = head_.soft_cap == 0 ? 3 : 8;
  const double of_product = rounding_error(roundings, format);
  const double of_mask = rounding_error(2, format);
  const double of_logit = rounding_error(1, format);
  const double underflow =
      (roundings + 3) * magnitude_value(format, 1) * gain * std::max(1.0, std::fabs(head_.soft_cap));
  const double* const sums = softmax_.sums(strip);
  const double* const masks = softmax_.masks(strip);
  const double* const logits = softmax_.logits(strip);
  for (int64_t at = 0; at < strip.pairs; ++at) {
    const double sum = std::fabs(sums[at]);
    const bool is_visible = masks[at] != -kInfinity;
    if (!(sum * gain < safe)) {
      QuerySums& query = queries_[at % block().height()];
      (is_visible ? query.may_overflow : query.has_wild_key) = true;
    }
    if (!is_visible) continue;
    double& error = errors_[strip.first_pair + at];
    error += (of_product * ((sum * size) + error)) + (of_mask * std::fabs(masks[at])) + underflow;
    if (masks[at] != 0) error += of_logit * (std::fabs(logits[at]) + error);
  }
}

// Returns the largest error.
double BlockSums::add_errors_of_exponentials(const Strip& strip) {
  return vectorized([height = block().height(), pairs = strip.pairs, top = softmax_.tops(),
                     exponentials = rescales() + 1,
                     function_error = 2 * kF32Rounding * declaration_.elementwise->function_ulps,
                     logits = softmax_.logits(strip), errors = &errors_[strip.first_pair]] {
    for (int64_t first = 0; first < pairs; first += height) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i) {
        const double logit = logits[first + i];
        const double size = std::max(std::fabs(logit), std::fabs(top[i]));
        // Each exponential on a key's way adds its own error, and that of four roundings of its argument.
        const double if_live =
            errors[first + i] + (exponentials * (function_error + (4 * kF32Rounding * size)));
        errors[first + i] = logit == -kInfinity ? 0 : if_live;
      }
    }
    return max_in_lanes(pairs, 0.0, [=](int64_t at) { return errors[at]; });
  });
}

// Finds how far each of a kernel's probabilities may be from the exact one, before and after it is rounded.
template <class Exponentials>
void BlockSums::weigh(const Strip& strip, Exponentials exponentials) {
  const Format& format = *declaration_.attention->probabilities;
  const int64_t height = block().height();
  const double vanishing = magnitude_value(format, 1) / 2 / lift();
  // A matrix unit aligns a subnormal probability or value like the least normal one.
  const double least_probability = value_bound_.weight_floor(format) / lift();
  OfQueries per_total{};
  OfQueries least{};  // the largest probability that may be rounded to zero
  OfQueries floors{};
  for (int64_t i = 0; i < height; ++i) {
    per_total[i] = 1 / queries_[i].total;
    const double unit = may_divide_before_rounding(declaration_) ? 1 : per_total[i];
    least[i] = vanishing * unit;
    floors[i] = least_probability * unit;
  }
  OfQueries least_total{};
  OfQueries excess{};
  OfQueries lost{};
  vectorized([&, exponentials, height, vanishing, pairs = strip.pairs, top = softmax_.tops(),
              relative = power_of_two(-format.fraction_bits - 1), logits = softmax_.logits(strip),
              probabilities = softmax_.probabilities(strip), errors = &errors_[strip.first_pair],
              excesses = &excesses_[strip.first_pair], roundings = &roundings_[strip.first_pair],
              aligned = &aligned_[strip.first_pair]] {
    for (int64_t first = 0; first < pairs; first += height) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i) {
        const int64_t at = first + i;
        const double probability = probabilities[at];
        const Perturbed perturbed = exponentials(probability, errors[at], logits[at] - top[i], per_total[i]);
        const double most = perturbed.most;
        // Rounding loses half a last place, or for a subnormal half the least value, but never more than all.
        const double rounding = std::max(relative * most, std::min(most, +least[i]));
        const double floor = floors[i];
        excesses[at] = perturbed.excess;
        roundings[at] = rounding;
        aligned[at] = std::max(most + rounding, most < vanishing * per_total[i] ? 0 : floor);
        least_total[i] += perturbed.least;
        excess[i] += perturbed.excess;
        lost[i] += rounding;
      }
    }
  });
  for (int64_t i = 0; i < height; ++i) {
    queries_[i].least_total += least_total[i];
    queries_[i].excess += excess[i];
    queries_[i].lost += lost[i];
  }
}

void BlockSums::start_error_sums(Precision precision) {
  precision_ = precision;
  single_sums_ = 0;
  half_means_ = softmax_.means();
  for (double& mean : half_means_) mean /= 2;
  for (std::vector<double>* const each : {&moved_, &rounded_, &weights_}) each->assign(half_means_.size(), 0);
}

// A rounding counts with the larger of |v| and |v - o|, which is |v - o / 2| + |o| / 2.
void BlockSums::add_error_sums(const Strip& strip) {
  const auto add = [&](const ValueProduct::Sums& sums) { of_values_.add(block(), strip, sums, precision_); };
  add({&aligned_[strip.first_pair], ElementMap::weight(value_floor()), weights_.data()});
  add({&excesses_[strip.first_pair], {}, moved_.data(), softmax_.means().data()});
  if (sums_roundings()) add({&roundings_[strip.first_pair], {}, rounded_.data(), half_means_.data()});
}

void BlockSums::Extremes::reset(int64_t count) {
  least.assign(static_cast<size_t>(count), kInfinity);
  most.assign(least.size(), -kInfinity);
  magnitudes.assign(least.size(), 0);
}

template <class Number>
void BlockSums::Extremes::add(int64_t at, const Number* lows, const Number* highs, const Number* sizes,
                              int64_t columns) {
  vectorized([=, to_least = &least[at], to_most = &most[at], to_sizes = &magnitudes[at]] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < columns; ++j) {
      to_least[j] = std::min<double>(+to_least[j], +lows[j]);
      to_most[j] = std::max<double>(+to_most[j], +highs[j]);
      to_sizes[j] += std::fabs(sizes[j]);
    }
  });
}

const BlockSums::Extremes& BlockSums::extremes_of(const Strip& strip) {
  const auto [place, is_new] = of_strips_.try_emplace({strip.first_key, strip.keys});
  Extremes& extremes = place->second;
  if (!is_new) return extremes;
  extremes.reset(head_.v.columns());
  for (int64_t key = 0; key < strip.keys; ++key) extremes.add_key(0, head_.v, strip.first_key + key);
  return extremes;
}

// Most queries see all keys of a strip or none, and then share its extremes.
void BlockSums::add_extremes(const Strip& strip) {
  const int64_t columns = head_.v.columns();
  const int64_t height = block().height();
  const double* const logits = softmax_.logits(strip);
  OfQueries dead{};
  if (std::ranges::any_of(queries_, [&](const QuerySums& query) { return query.live < block().keys(); })) {
    vectorized([&dead, height, logits, pairs = strip.pairs] {
      for (int64_t first = 0; first < pairs; first += height) {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < height; ++i) dead[i] += one_if(logits[first + i] == -kInfinity);
      }
    });
  }
  if (dead == OfQueries{}) return shared_extremes_.add(0, extremes_of(strip));
  for (int64_t i = 0; i < height; ++i) {
    if (dead[i] == 0) extremes_.add(i * columns, extremes_of(strip));
    for (int64_t key = 0; dead[i] > 0 && key < strip.keys; ++key) {
      if (logits[(key * height) + i] != -kInfinity)
        extremes_.add_key(i * columns, head_.v, strip.first_key + key);
    }
  }
}

RowSums BlockSums::of_row(int64_t i) const {
  const int64_t at = i * head_.v.columns();
  RowSums row{&softmax_.means()[at], &extremes_.least[at],
              &extremes_.most[at],   &extremes_.magnitudes[at],
              &moved_[at],           &rounded_[at],
              &weights_[at],         queries_[i].excess,
              queries_[i].lost,      static_cast<double>(queries_[i].live),
              value_floor()};
  if (precision_ == Precision::f64) return row;
  row.relative = 2 * kKeysOfStrip * kF32Rounding;
  row.centre_error = 2 * kF32Rounding;
  row.dropped_factors = 4 * row.keys * kLeastF32Factor;
  row.underflow = 0x1p-120;
  row.unsummed_rounding = sums_roundings() ? 0 : kF32Rounding;
  return row;
}

ErrorSums BlockSums::errors_of(int64_t i, int64_t column) {
  if (precision_ == Precision::f32 && ++single_sums_ * kCostOfSingleSum > std::ssize(moved_)) {
    start_error_sums(Precision::f64);
    for (const Strip& strip : block().strips) add_error_sums(strip);
  }
  const RowSums row = of_row(i);
  const double mean = row.means[column];
  ErrorSums sums{row.moved[column], row.rounded[column], row.weights[column]};
  if (precision_ == Precision::f32) {
    sums = {};
    const int64_t height = block().height();
    for (int64_t key = block().first_key, at = i; key < block().end_key; ++key, at += height) {
      const double value = head_.v.at(key, column);
      sums.moved += excesses_[at] * std::fabs(value - mean);
      sums.rounded += roundings_[at] * std::fabs(value - (mean / 2));
      sums.weight += aligned_[at] * weight_of(value, row.weight_floor);
    }
  }
  sums.rounded += row.lost * std::fabs(mean) / 2;
  return sums;
}

bool BlockSums::must_count(int64_t i, int64_t key) const {
  if (key < block().first_key || key >= block().end_key) return false;
  const int64_t at = ((key - block().first_key) * block().height()) + i;
  return softmax_.probabilities(block().strips.front())[at] * portable::exp(-2 * errors_[at]) *
             queries_[i].total * lift() >=
         power_of_two(declaration_.attention->probabilities->min_exponent());
}

}  // namespace fpconform
