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
// So many rows of V stay in the first cache while the queries pass them.
constexpr int64_t kKeysOfTile = 32;

using OfQueries = std::array<double, kTallestBlock>;

auto raised_to(double floor) {
  return [floor](double value) { return weight_of(value, floor); };
}

}  // namespace

BlockSums::BlockSums(const HeadInputs& head, const Declaration& declaration)
    : head_(head),
      declaration_(declaration),
      logit_bound_(*declaration.accumulator, head.q.columns(), 0, 0, 0),
      value_bound_(*declaration.accumulator, head.k.rows(), 0, 0, 0) {
  for (int64_t terms = 0; terms <= head.q.columns(); ++terms)
    logit_errors_.push_back(logit_bound_.relative(terms));
}

double BlockSums::rescales() const { return static_cast<double>(ceil_div(head_.k.rows(), kLeastTile) + 1); }

void BlockSums::sum(const QueryBlock& block) {
  queries_.assign(block.rows.size(), {});
  find_logits(block);
  weigh(block);
  sum_over_keys(head_, block, probabilities_, std::identity(), means_);
  sum_over_keys(head_, block, aligned_, raised_to(value_bound_.weight_floor(head_.v.format())), weights_);
  sum_distances(block);
  find_extremes(block);
}

// Finds each logit and the error of its sum, and what they say of each query.
void BlockSums::find_logits(const QueryBlock& block) {
  // These two arrays are free until weigh() fills them. Until the loop below, errors_ holds each logit's
  // weight.
  std::vector<double>& masks = probabilities_;
  std::vector<double>& in_unit = excesses_;
  fill_masks(head_, block, masks);
  sum_along_depth(head_, block, std::identity(), std::identity(), logits_);
  sum_along_depth(head_, block, raised_to(logit_bound_.weight_floor(head_.q.format())),
                  raised_to(logit_bound_.weight_floor(head_.k.format())), errors_);
  count_terms(head_, block, terms_, lowest_bits_);
  in_unit.resize(block.pairs());
  for (size_t at = 0; at < in_unit.size(); ++at) in_unit[at] = logit_errors_[terms_[at]];
  const std::vector<double> sums = rounds_logits() ? logits_ : std::vector<double>();
  head_.scale_and_cap(logits_);

  OfQueries visible{};
  OfQueries nans{};
  OfQueries overflows{};
  OfQueries wild{};
  OfQueries live{};
  OfQueries likeliest_key{};
  OfQueries top;
  top.fill(-kInfinity);
  vectorized([&, height = block.height(), keys = block.keys(), size = std::fabs(head_.logit_scale),
              chain_limit = logit_bound_.chain_limit(0), cap_error = head_.cap_error(declaration_),
              underflow = underflow_of_term(), largest = largest_sum(), logits = logits_.data(),
              errors = errors_.data(), terms = terms_.data(), lowest_bits = lowest_bits_.data(),
              of_unit = in_unit.data(), of_mask = masks.data()] {
    const double gain = std::max(1.0, size);
    for (int64_t key = 0; key < keys; ++key) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i) {
        const int64_t at = (key * height) + i;
        const double weight = errors[at];
        const double mask = of_mask[at];
        const double count = terms[at];
        const double unit_error = of_unit[at];
        // The unit loses nothing if the terms fit a chain. But a kernel that scales its operands first rounds
        // each term, and each partial sum.
        const double relative = (leading_bit(weight) < lowest_bits[at] + chain_limit ? 0 : unit_error) +
                                ((count + kArgumentRoundings) * kF32Rounding);
        const double overflow = one_if(weight * gain * (1 + relative) > largest);
        const double is_visible = one_if(mask != -kInfinity);
        const double unmasked = logits[at];
        const double logit = mask == -kInfinity ? mask : unmasked + mask;
        const double error = (relative * weight * size) +
                             (kArgumentRoundings * kF32Rounding * std::fabs(mask)) +
                             (gain * (count * underflow)) + cap_error;
        logits[at] = logit;
        errors[at] = error;
        visible[i] += is_visible;
        live[i] += one_if(logit != -kInfinity);
        nans[i] += one_if(std::isnan(logit));
        overflows[i] += is_visible * overflow;
        wild[i] += weight * gain < 0x1p126 ? overflow : 1;
        likeliest_key[i] = logit > top[i] ? static_cast<double>(static_cast<int32_t>(key)) : likeliest_key[i];
        top[i] = logit > top[i] ? logit : top[i];
      }
    }
  });
  for (int64_t i = 0; i < block.height(); ++i) {
    queries_[i] = {std::llround(visible[i]),
                   std::llround(live[i]),
                   block.first_key + std::llround(likeliest_key[i]),
                   nans[i] > 0,
                   overflows[i] > 0,
                   wild[i] > 0,
                   top[i]};
  }
  if (rounds_logits()) add_logit_roundings(block, sums, masks);
}

void BlockSums::add_logit_roundings(const QueryBlock& block, const std::vector<double>& sums,
                                    const std::vector<double>& masks) {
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
  for (size_t at = 0; at < sums.size(); ++at) {
    QuerySums& query = queries_[at % block.rows.size()];
    const double sum = std::fabs(sums[at]);
    const bool is_visible = masks[at] != -kInfinity;
    if (!(sum * gain < safe)) (is_visible ? query.may_overflow : query.has_wild_key) = true;
    if (!is_visible) continue;
    double& error = errors_[at];
    error += (of_product * ((sum * size) + error)) + (of_mask * std::fabs(masks[at])) + underflow;
    if (masks[at] != 0) error += of_logit * (std::fabs(logits_[at]) + error);
  }
}

// Finds each probability, and how far a kernel's may be from it before and after it is rounded.
void BlockSums::weigh(const QueryBlock& block) {
  const Format& format = *declaration_.attention->probabilities;
  roundings_.resize(block.pairs());
  aligned_.resize(block.pairs());
  OfQueries top{};
  OfQueries total{};
  OfQueries least_total{};
  OfQueries excess{};
  OfQueries lost{};
  for (int64_t i = 0; i < block.height(); ++i) top[i] = queries_[i].top;
  vectorized([&, height = block.height(), keys = block.keys(), exponentials = rescales() + 1,
              function_error = 2 * kF32Rounding * declaration_.elementwise->function_ulps,
              relative = power_of_two(-format.fraction_bits - 1),
              vanishing = magnitude_value(format, 1) / 2 / lift(),
              divides_first = may_divide_before_rounding(declaration_),
              // A matrix unit aligns a subnormal probability or value like the least normal one.
              least_probability = value_bound_.weight_floor(format) / lift(), logits = logits_.data(),
              errors = errors_.data(), probabilities = probabilities_.data(), excesses = excesses_.data(),
              roundings = roundings_.data(), aligned = aligned_.data()] {
    for (int64_t first = 0; first < keys * height; first += height) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i)
        total[i] += probabilities[first + i] = exp_in_lanes(logits[first + i] - top[i]);
    }
    OfQueries per_total;
    OfQueries least;  // the largest probability that may be rounded to zero
    for (int64_t i = 0; i < height; ++i) {
      per_total[i] = 1 / total[i];
      least[i] = divides_first ? vanishing : vanishing * per_total[i];
    }
    for (int64_t first = 0; first < keys * height; first += height) {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t i = 0; i < height; ++i) {
        const int64_t at = first + i;
        const double logit = logits[at];
        const double size = std::max(std::fabs(logit), std::fabs(top[i]));
        // Each exponential on a key's way adds its own error, and that of four roundings of its argument.
        const double if_live = errors[at] + (exponentials * (function_error + (4 * kF32Rounding * size)));
        const double error = logit == -kInfinity ? 0 : if_live;
        const double probability = probabilities[at] * per_total[i];
        // Any exponent near 600 makes the bound useless, and the cap keeps the sums finite.
        const double most = exp_in_lanes(std::min(logit - top[i] + error, 600.0)) * per_total[i];
        // Rounding loses half a last place, or for a subnormal half the least value, but never more than all.
        const double rounding = std::max(relative * most, std::min(most, least[i]));
        const double floor = least_probability * (divides_first ? 1 : per_total[i]);
        errors[at] = error;
        probabilities[at] = probability;
        excesses[at] = most - probability;
        roundings[at] = rounding;
        aligned[at] = std::max(most + rounding, most < vanishing * per_total[i] ? 0 : floor);
        least_total[i] += probability * exp_in_lanes(-error);
        excess[i] += most - probability;
        lost[i] += rounding;
      }
    }
  });
  for (int64_t i = 0; i < block.height(); ++i) {
    QuerySums& query = queries_[i];
    std::tie(query.total, query.least_total, query.excess, query.lost) =
        std::tuple(total[i], least_total[i], excess[i], lost[i]);
  }
}

void BlockSums::sum_distances(const QueryBlock& block) {
  const int64_t columns = head_.v.columns();
  const int64_t height = block.height();
  moved_.assign(means_.size(), 0);
  rounded_.assign(means_.size(), 0);
  for (int64_t first = 0; first < block.keys(); first += kKeysOfTile) {
    add_distances({head_.v.row(block.first_key + first), means_.data(), &excesses_[first * height],
                   &roundings_[first * height], moved_.data(), rounded_.data(), height, columns,
                   std::min(kKeysOfTile, block.keys() - first)});
  }
}

void BlockSums::Extremes::reset(int64_t count) {
  least.assign(static_cast<size_t>(count), kInfinity);
  most.assign(least.size(), -kInfinity);
  magnitudes.assign(least.size(), 0);
}

void BlockSums::Extremes::add(int64_t at, const double* lows, const double* highs, const double* sizes,
                              int64_t columns) {
  vectorized([=, to_least = &least[at], to_most = &most[at], to_sizes = &magnitudes[at]] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < columns; ++j) {
      to_least[j] = lows[j] < to_least[j] ? lows[j] : to_least[j];
      to_most[j] = highs[j] > to_most[j] ? highs[j] : to_most[j];
      to_sizes[j] += std::fabs(sizes[j]);
    }
  });
}

// Most queries see all keys of a tile or none, and then share its extremes.
void BlockSums::find_extremes(const QueryBlock& block) {
  const int64_t columns = head_.v.columns();
  const int64_t height = block.height();
  extremes_.reset(height * columns);
  Extremes of_tile;
  for (int64_t first = 0; first < block.keys(); first += kKeysAtOnce) {
    const int64_t end = std::min(first + kKeysAtOnce, block.keys());
    const auto add_key = [&](Extremes& to, int64_t at, int64_t key) {
      const double* const values = head_.v.row(block.first_key + key);
      to.add(at, values, values, values, columns);
    };
    of_tile.reset(columns);
    OfQueries dead{};
    for (int64_t key = first; key < end; ++key) {
      add_key(of_tile, 0, key);
      for (int64_t i = 0; i < height; ++i) dead[i] += logits_[(key * height) + i] == -kInfinity ? 1 : 0;
    }
    for (int64_t i = 0; i < height; ++i) {
      if (dead[i] == 0)
        extremes_.add(i * columns, of_tile.least.data(), of_tile.most.data(), of_tile.magnitudes.data(),
                      columns);
      for (int64_t key = first; dead[i] > 0 && key < end; ++key) {
        if (logits_[(key * height) + i] != -kInfinity) add_key(extremes_, i * columns, key);
      }
    }
  }
}

ColumnSums BlockSums::of_column(int64_t i, int64_t column) const {
  const int64_t at = (i * head_.v.columns()) + column;
  const double least = extremes_.least[at];
  const double most = extremes_.most[at];
  const double mean = means_[at];
  return {mean,
          moved_[at],
          std::max(most - mean, mean - least),
          std::max(most, -least),
          extremes_.magnitudes[at],
          rounded_[at],
          weights_[at]};
}

bool BlockSums::must_count(const QueryBlock& block, int64_t i, int64_t key) const {
  if (key < block.first_key || key >= block.end_key) return false;
  const int64_t at = ((key - block.first_key) * block.height()) + i;
  return probabilities_[at] * portable::exp(-2 * errors_[at]) * queries_[i].total * lift() >=
         power_of_two(declaration_.attention->probabilities->min_exponent());
}

}  // namespace fpconform
