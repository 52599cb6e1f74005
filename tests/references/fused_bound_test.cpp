// Holds the sets of the fused quantizers to a slow evaluation of the intervals that docs/bounds.md derives.
// It shares nothing with references/quantize/, and its inputs are finite and far from overflow.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cases/values.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/quantizer.h"
#include "operations/operation.h"
#include "tests/references/slow_support.h"

namespace fpconform::slow {
namespace {

Real magnitude(const Interval& interval) { return std::max(-interval.low, interval.high); }
Interval widened(const Interval& interval, Real error) {
  return {interval.low - error, interval.high + error};
}

// A product has two roundings. It may also lose the least normal f32, before or after its second factor.
Interval product(const Interval& left, const Interval& right) {
  const auto [low, high] = std::minmax(
      {left.low * right.low, left.low * right.high, left.high * right.low, left.high * right.high});
  const Real size = magnitude({low, high});
  if (size == 0) return {0, 0};
  return widened({low, high},
                 (roundings(2) * size) + (least_normal(kF32) * std::max<Real>(1, magnitude(right))));
}

// The values that a fused quantizer rounds, in the one way that the declaration names.
class FusedDefinition {
 public:
  FusedDefinition(const Problem& problem, const Declaration& declaration)
      : problem_(problem),
        x_(problem.input("x")),
        columns_(problem.find_output("out")->columns()),
        way_(declaration.quantizer->fused_roundings),
        residual_sum_(declaration.quantizer->residual_sum),
        function_error_(2 * kU *
                        (declaration.elementwise->function_ulps + declaration.elementwise->division_ulps)),
        tanh_error_(2 * kU * declaration.elementwise->tanh_ulps) {}

  Interval value(int64_t row, int64_t column) const {
    return problem_.find_input("weight") == nullptr ? gated(row, column) : normalized(row, column);
  }

 private:
  Interval narrowed_if(bool is_rounded, const Interval& interval) const {
    return is_rounded ? Interval{rounded(interval.low, x_.format()), rounded(interval.high, x_.format())}
                      : interval;
  }
  Interval after_first_step(const Interval& interval) const {
    return narrowed_if(way_ == FusedRoundings::first_step || way_ == FusedRoundings::each_step, interval);
  }
  Interval after_last_step(const Interval& interval) const {
    return narrowed_if(way_ == FusedRoundings::result || way_ == FusedRoundings::each_step, interval);
  }

  Real input(int64_t row, int64_t column, bool is_rounded) const {
    const int64_t index = (row * columns_) + column;
    const Tensor* const residual = problem_.find_input("residual");
    if (residual == nullptr) return x_.value(index);
    const Real sum = rounded(Real{x_.value(index)} + residual->value(index), kF32);
    return is_rounded ? rounded(sum, x_.format()) : sum;
  }

  Interval normalized(int64_t row, int64_t column) const {
    Real mean = problem_.input("epsilon").value(0);
    for (int64_t k = 0; k < columns_; ++k) {
      const Real entry = input(row, k, residual_sum_ == ResidualSum::rounded);
      mean += entry * entry / columns_;
    }
    const Interval means =
        widened({mean, mean}, (mean * std::expm1((columns_ + 4) * kU)) + least_normal(kF32));
    const Interval inverse_root{(1 - function_error_) / std::sqrt(means.high),
                                (1 + function_error_) / std::sqrt(means.low)};
    const Real entry = input(row, column, residual_sum_ != ResidualSum::exact);
    const Real weight = problem_.input("weight").value(column);
    if (way_ == FusedRoundings::weight_first) {
      const Real weighted = rounded(rounded(entry * weight, kF32), x_.format());
      return product({weighted, weighted}, inverse_root);
    }
    return after_last_step(
        product(after_first_step(product({entry, entry}, inverse_root)), {weight, weight}));
  }

  Interval gated(int64_t row, int64_t column) const {
    const Real gate = x_.value((2 * row * columns_) + column);
    const Real up = x_.value((((2 * row) + 1) * columns_) + column);
    const Real silu = gate * (1 + std::tanh(gate / 2)) / 2;
    const Real error = std::fabs(gate) * ((1.25L * (function_error_ + tanh_error_)) + roundings(7));
    return after_last_step(product(after_first_step(widened({silu, silu}, error)), {up, up}));
  }

  const Problem& problem_;
  const Tensor& x_;
  int64_t columns_;
  FusedRoundings way_;
  ResidualSum residual_sum_;
  Real function_error_;
  Real tanh_error_;
};

// Each row has one scale, which is given or else chosen by the rule amax.
Problem drawn_fused(Random& random) {
  const bool is_norm = random.coin();
  const int64_t rows = random.between(1, 3);
  const int64_t columns = random.between(4, 70);
  const Format& format = *one_of(random, {&kBf16, &kF16});
  Problem problem{.op = is_norm ? "rmsnorm-quantize" : "silu-mul-quantize"};
  const auto add_normal = [&](const char* name, const Shape& shape) {
    Tensor& tensor = problem.add_input(name, format, shape);
    const double size = one_of(random, {0.01, 1.0, 3.0});
    for (int64_t i = 0; i < tensor.size(); ++i) store(tensor, i, size * random.normal());
  };
  add_normal("x", {rows, is_norm ? columns : 2 * columns});
  if (is_norm) {
    add_normal("weight", {columns});
    add_values(problem, "epsilon", kF32, {1}, {one_of(random, {0.0, 1e-6, 1e-2})});
    if (random.coin()) add_normal("residual", {rows, columns});
  }
  const bool is_given = random.coin();
  problem.attributes = {{"block", Block{1, columns}.text()}, {"scale_rule", is_given ? "given" : "amax"}};
  // No kernel quantizes to f32, but its codes show the ends of an interval, which those of FP8 hide.
  const Format* const elements = is_given && random.coin() ? &kF32 : &kE4m3;
  problem.add_out({elements, Rounding::nearest_even, Overflow::saturate}, {rows, columns});
  if (is_given) {
    add_values(problem, "scale", kF32, {rows, 1}, {0.25, 0.0173, 0.61});
  } else {
    problem.outputs.push_back({"scale", &kF32, {rows, 1}});
  }
  return problem;
}

Properties drawn_fused_keys(const Problem& problem, Random& random) {
  const char* const last_way = problem.find_input("weight") == nullptr ? "none" : "weight-first";
  return {{"fused_roundings", one_of(random, {"none", "result", "first-step", "each-step", last_way})},
          {"residual_sum", one_of(random, {"exact", "rounded", "exact-mean"})},
          {"function_ulps", one_of(random, {"2", "16", "500"})},
          {"tanh_ulps", one_of(random, {"0", "64"})},
          {"division_ulps", one_of(random, {"0", "0", "3"})}};
}

// Returns the interval over a divisor, with the relative error of that quotient.
Interval quotient(const Interval& interval, Real divisor, Real error) {
  return {(interval.low - (std::fabs(interval.low) * error)) / divisor,
          (interval.high + (std::fabs(interval.high) * error)) / divisor};
}

TEST(FusedBound, EachSetIsThatOfItsDerivation) {
  constexpr Real kShareOfValue = 1e-12L;
  for_many_seeds([&](uint64_t seed) {
    Random random(seed, "", 0);
    const Problem problem = drawn_fused(random);
    const Properties keys = drawn_fused_keys(problem, random);
    SCOPED_TRACE(fmt::format("{}, declared as {}", problem.op, keys));
    const Declaration declaration = declared(keys);
    const FusedDefinition definition(problem, declaration);
    const int division_roundings = 2 * declaration.elementwise->division_ulps;
    const Outputs outputs = compute(problem);
    const bool is_given = problem.find_input("scale") != nullptr;
    const Tensor& scales = is_given ? problem.input("scale") : output(outputs, "scale").tensor;
    const std::vector<Expectation> out = expectations(problem, outputs, declaration);
    const int64_t columns = problem.find_output("out")->columns();

    for (int64_t row = 0; row < scales.size(); ++row) {
      const bool is_exact = is_given && scales.value(row) == 0.25 && division_roundings == 0;
      Interval largest{0, 0};
      for (int64_t column = 0; column < columns; ++column) {
        const Interval value = definition.value(row, column);
        largest = {std::max({largest.low, value.low, -value.high}), std::max(largest.high, magnitude(value))};
        const Interval element =
            quotient(value, scales.value(row), is_exact ? 0 : roundings(4 + (2 * division_roundings)));
        const Acceptance& set = out.at((row * columns) + column).set;
        expect_ends(set, problem.out_encoding(), element, magnitude(element) * kShareOfValue);
        EXPECT_FALSE(set.nan);
      }
      if (is_given) continue;
      // The second of a scale's two roundings is that to its own format.
      const Interval scale = quotient(largest, max_value(kE4m3), roundings(1 + division_roundings));
      expect_ends(expectations(problem, outputs, declaration, "scale").at(row).set, {&kF32}, scale,
                  scale.high * kShareOfValue);
    }
  });
}

}  // namespace
}  // namespace fpconform::slow
