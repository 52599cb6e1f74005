#include "references/replay/sum_loss.h"

#include <cmath>

#include "framework/keys/matmul.h"
#include "framework/problem.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"
#include "references/replay/chains.h"
#include "references/replay/step_errors.h"

namespace fpconform {
namespace {

// Up to this length, even equal terms lose little in f32.
constexpr int64_t kLongestUnmeasuredSum = 32;
// Running sums may be this much larger than those of the average order.
constexpr double kOrderMargin = 1.5;
// Equal terms all err alike, by an amount that depends on their digits, so each of these orders scales them
// differently. The last takes every other term first, as two lanes do: terms of alternating sign then add up.
constexpr std::array kMeasuredOrders{0, 1, 2, 4};

// Each row is scaled by a power of two to fit the format, which changes no relative error.
Factors factors_in(const Format& format, std::span<const double> values, int64_t terms) {
  Factors factors{&format, std::ssize(values) / terms, std::vector<float>(values.size())};
  std::vector<double> row(static_cast<size_t>(terms));
  for (int64_t first = 0; first < std::ssize(values); first += terms) {
    for (int64_t k = 0; k < terms; ++k) row[k] = std::isfinite(values[first + k]) ? values[first + k] : 0;
    const double largest = max_in_lanes(terms, 0x1p-900, [&](int64_t k) { return std::fabs(row[k]); });
    const double scale = power_of_two(std::min(format.max_exponent() - 1, 7) - leading_bit(largest));
    for (double& value : row) value *= scale;
    round_run(row.data(), terms, format);
    std::ranges::transform(row, factors.values.begin() + first,
                           [](double x) { return static_cast<float>(x); });
  }
  return factors;
}

struct ExactSum {
  double sum;
  double norm;
};

std::vector<ExactSum> exact_sums(const Factors& a, const Factors& b, int64_t terms) {
  std::vector<ExactSum> sums;
  for (int64_t i = 0; i < a.rows * b.rows; ++i) {
    const auto term = [left = &a.values[i / b.rows * terms], right = &b.values[i % b.rows * terms]](
                          int64_t k) { return double{left[k]} * right[k]; };
    sums.push_back(vectorized([=] {
      return ExactSum{sum_in_lanes(terms, term),
                      std::sqrt(sum_in_lanes(terms, [=](int64_t k) { return term(k) * term(k); }))};
    }));
  }
  return sums;
}

std::vector<double> sums_on_unit(const Chains& chains, const Order& order) {
  std::vector<double> totals(chains.size());
  std::vector<double> chain(chains.size());
  const std::span positions = order.positions;
  const auto length = static_cast<size_t>(chains.length());
  for (size_t first = 0; first < positions.size(); first += length) {
    std::ranges::fill(chain, 0);
    chains.add(positions.subspan(first, std::min(length, positions.size() - first)), order.dither, chain);
    for (size_t i = 0; i < chain.size(); ++i)
      totals[i] = first == 0 ? chain[i] : keep_bits(totals[i] + chain[i], kF32.fraction_bits);
  }
  return totals;
}

SumLoss measured_loss(const Accumulator& unit, const Factors& a, const Factors& b, int64_t terms) {
  const std::vector<ExactSum> exact = exact_sums(a, b, terms);
  const Chains chains(unit, a, b);
  SumLoss loss;
  double cancelling = 0;
  double squares = 0;
  double products = 0;
  double sum_squares = 1;
  for (const int replay : kMeasuredOrders) {
    const std::vector<double> sums = sums_on_unit(chains, order_of(replay, terms));
    for (size_t i = 0; i < sums.size(); ++i) {
      const double error = (sums[i] - exact[i].sum) / exact[i].norm;
      const double sum = exact[i].sum / exact[i].norm;
      if (!std::isfinite(error)) continue;
      products += error * sum;
      sum_squares += (sum * sum) + 0.25;
      // A sum of terms with random signs is seldom above twice their norm.
      if (std::fabs(sum) > 2) {
        loss.drift = std::max(loss.drift, std::fabs(error / sum) * 0.75);
      } else {
        loss.spread = std::max(loss.spread, std::fabs(error) / 3);
        squares += error * error;
        ++cancelling;
      }
    }
  }
  loss.spread = std::max(loss.spread, kOrderMargin * std::sqrt(squares / std::max(cancelling, 1.0)));
  loss.drift = std::max(loss.drift, std::fabs(products / sum_squares));
  return loss;
}

// A running sum of k of the K terms has k/K of their squares, and k/K of their sum.
SumLoss loss_of_random_roundings(int64_t terms, int fraction_bits) {
  const double step = kOrderMargin * rounding_deviation(fraction_bits);
  const auto additions = static_cast<double>(std::max<int64_t>(terms - 1, 0));
  return {step * std::sqrt(additions / 2), step * std::sqrt(additions / 3), 0};
}

void take_larger(SumLoss& loss, const SumLoss& other) {
  loss = {std::max(loss.spread, other.spread), std::max(loss.scatter, other.scatter),
          std::max(loss.drift, other.drift)};
}

}  // namespace

SumLoss loss_of_additions(int64_t terms, const Format& format) {
  SumLoss loss = loss_of_random_roundings(terms, format.fraction_bits);
  // Equal terms can each lose a quarter of an ulp on average, and a limit can be as low as three deviations.
  loss.drift =
      static_cast<double>(std::max<int64_t>(terms - 2, 0)) * power_of_two(-format.fraction_bits) / 16;
  return loss;
}

SumArithmetic::SumArithmetic(Declaration declaration, const Format& a, const Format& b)
    : declaration_(std::move(declaration)), a_(&a), b_(&b) {
  if (!declaration_.accumulator->aligns()) a_ = b_ = &kF32;
}

SumArithmetic SumArithmetic::of_product(const Declaration& declaration, const Format& a, const Format& b) {
  Problem formats;
  formats.add_input("a", a, {1});
  formats.add_input("b", b, {1});
  // A unit that aligns takes nothing wider than 16 bits, and f16 has the most digits of those.
  const auto taken = [](const Format& format) {
    return format.is_signed_float() && format.bits() <= 16 ? &format : &kF16;
  };
  return {declaration.for_problem(formats), *taken(a), *taken(b)};
}

SumArithmetic SumArithmetic::of_reduction(const Declaration& declaration) {
  Declaration ordinary = declaration;
  if (ordinary.accumulator->aligns() || ordinary.accumulator->design.is_of_gpu) *ordinary.accumulator = {};
  return {ordinary, kF32, kF32};
}

bool SumArithmetic::needs_sample(int64_t terms) const {
  return terms > (*declaration_.accumulator == Accumulator{} ? kLongestUnmeasuredSum : 0);
}

SumLoss SumArithmetic::loss(int64_t terms, std::span<const double> a, std::span<const double> b) const {
  const Accumulator& unit = *declaration_.accumulator;
  SumLoss loss = loss_of_additions(terms, kF32);
  if (needs_sample(terms) && !a.empty()) {
    const std::vector<double> ones(b.empty() ? static_cast<size_t>(terms) : 0, 1);
    loss.drift = 0;
    take_larger(loss, measured_loss(unit, factors_in(*a_, a, terms),
                                    factors_in(*b_, b.empty() ? ones : b, terms), terms));
    const int64_t chain = unit.promote_every == 0 ? terms : std::min(terms, unit.promote_every);
    take_larger(loss, loss_of_random_roundings(ceil_div(chain, unit.terms), unit.step_bits()));
  }
  const MatmulKeys& keys = *declaration_.matmul;
  if (keys.split_sums != &kF32) {
    const int64_t roundings = std::min<int64_t>(keys.splits, terms) + 2;
    take_larger(loss, loss_of_random_roundings(roundings, keys.split_sums->fraction_bits));
  }
  if (keys.products != &kF32) {
    const double deviation = rounding_deviation(keys.products->fraction_bits);
    take_larger(loss, {deviation, deviation, 0});
  }
  return loss;
}

}  // namespace fpconform
