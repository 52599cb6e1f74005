#include <cmath>
#include <numbers>

#include "references/elementwise/real_functions.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;
using testing::IsNan;

std::vector<double> accepted(Function function, const Operands& operands, const Format& format = kE4m3,
                             const Properties& entries = {}) {
  return values_in(expect_elementwise(function, operands, {&format}, declared(entries)).set, format);
}

Acceptance correctly_rounded(Function function, const Operands& operands, const Format& format) {
  const Rounded rounded = round_unbounded(real_value(function, operands), format, Rounding::nearest_even);
  return accept_finite(rounded, {&format});
}

std::vector<double> nonzero_finite_values(const Format& format) {
  std::vector<double> values;
  for (Code code = 0; code < 256; ++code) {
    if (format.is_finite(code) && decode(format, code) != 0) values.push_back(decode(format, code));
  }
  return values;
}

TEST(Elementwise, Float64DecidesEveryPairAsMultiprecisionDoes) {
  const Declaration declaration;
  for (const Format* format : {&kE4m3, &kE5m2Fnuz}) {
    const std::vector<double> values = nonzero_finite_values(*format);
    for (const Function function : {Function::add, Function::sub, Function::mul, Function::div}) {
      for (const double a : values) {
        // The other half is the same but for the sign.
        for (const double b : std::span(values).first(values.size() / 2)) {
          ASSERT_EQ(expect_elementwise(function, {a, b}, {format}, declaration).set,
                    correctly_rounded(function, {a, b}, *format))
              << name_of(function) << " " << a << " " << b;
        }
      }
    }
  }
}

TEST(Elementwise, RsqrtFollowsIeeeAtItsEdges) {
  EXPECT_THAT(accepted(Function::rsqrt, {4}), ElementsAre(0.5));
  EXPECT_THAT(accepted(Function::rsqrt, {0.0}, kE5m2), ElementsAre(kInfinity));
  EXPECT_THAT(accepted(Function::rsqrt, {-0.0}, kE5m2), ElementsAre(-kInfinity));
  EXPECT_THAT(accepted(Function::rsqrt, {kInfinity}, kE5m2), ElementsAre(0));
  EXPECT_THAT(accepted(Function::rsqrt, {-1}), ElementsAre(IsNan()));
}

TEST(Elementwise, EverySetHoldsTheCorrectlyRoundedValueAndNearlyAllHoldNoOther) {
  using enum Function;
  for (const Format* format : kFp8Formats) {
    for (const Function function : {sqrt, rsqrt, exp, tanh, silu, gelu_erf, gelu_tanh}) {
      int loose = 0;
      for (const double x : nonzero_finite_values(*format)) {
        if ((function == sqrt || function == rsqrt) && x < 0) continue;
        const Acceptance set = expect_elementwise(function, {x}, {format}, {}).set;
        ASSERT_EQ(set | correctly_rounded(function, {x}, *format), set) << name_of(function) << " " << x;
        loose += set.is_pinned(*format) ? 0 : 1;
      }
      EXPECT_LE(loose, function == sqrt ? 0 : 12) << name_of(function) << " " << format->name;
    }
  }
}

TEST(Elementwise, TheMultiprecisionFunctionsAgreeWithTheCLibrary) {
  for (const double x : {-3.5, -0.5, 0.125, 2.0}) {
    const auto real = [&](Function function) { return real_value(function, {x}).approximate(); };
    EXPECT_NEAR(real(Function::exp), std::exp(x), 1e-14);
    EXPECT_NEAR(real(Function::tanh), std::tanh(x), 1e-14);
    EXPECT_NEAR(real(Function::silu), x / (1 + std::exp(-x)), 1e-14);
    EXPECT_NEAR(real(Function::gelu_erf), x / 2 * (1 + std::erf(x / std::sqrt(2))), 1e-14);
    EXPECT_NEAR(real(Function::gelu_tanh),
                x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))),
                1e-14);
  }
}

TEST(Elementwise, AnFmaMayRoundToF32FirstButNotToF16) {
  // 20480 * 1.5 = 30720 is a tie in E5M2, and an addend of -2^-16 is lost in f32.
  EXPECT_THAT(accepted(Function::fma, {20480, 1.5, -0x1p-16}, kE5m2), ElementsAre(28672, 32768));
  EXPECT_THAT(accepted(Function::fma, {20480, 1.5, -1}, kE5m2), ElementsAre(28672));
  EXPECT_THAT(accepted(Function::fma, {20480, 1.5, -1}, kE5m2, {{"intermediate", "f16"}}),
              ElementsAre(28672, 32768));
}

TEST(Elementwise, SpecialValuesFollowIeee) {
  const auto is_negative_zero = [](Function function, const Operands& operands) {
    return expect_elementwise(function, operands, {&kE4m3}, {}).set == Acceptance::only(-1);
  };
  EXPECT_FALSE(is_negative_zero(Function::sub, {1, 1}));
  EXPECT_TRUE(is_negative_zero(Function::add, {-0.0, -0.0}));
  EXPECT_TRUE(is_negative_zero(Function::mul, {-2, 0}));
  EXPECT_TRUE(is_negative_zero(Function::sqrt, {-0.0}));
  EXPECT_THAT(accepted(Function::div, {0, 0}), ElementsAre(IsNan()));
  EXPECT_THAT(accepted(Function::div, {-1, 0}, kE5m2), ElementsAre(-kInfinity));
  EXPECT_THAT(accepted(Function::sqrt, {-1}), ElementsAre(IsNan()));
  EXPECT_THAT(accepted(Function::exp, {-kInfinity}, kE5m2), ElementsAre(0));
}

TEST(Elementwise, NanInMaxIsTheDeclarationsChoice) {
  EXPECT_THAT(accepted(Function::max, {kNan, 2}), ElementsAre(2, IsNan()));
  EXPECT_THAT(accepted(Function::max, {kNan, 2}, kE4m3, {{"min_max_nan", "ignore"}}), ElementsAre(2));
  EXPECT_THAT(accepted(Function::max, {kNan, 2}, kE4m3, {{"min_max_nan", "propagate"}}),
              ElementsAre(IsNan()));
}

}  // namespace
}  // namespace fpconform
