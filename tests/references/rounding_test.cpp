#include <cmath>

#include "cases/random.h"
#include "references/numerics/exact.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;
using testing::IsNan;

std::vector<double> accepted(double value, const Encoding& encoding, const Properties& entries = {}) {
  return values_in(accept_rounded(value, encoding, declared(entries)), *encoding.format);
}

Encoding saturating(const Format& format) { return {&format, Rounding::nearest_even, Overflow::saturate}; }

// The two report different magnitudes for an overflow, and the definition has no sign of zero.
bool fast_is_defined(double value, const Format& format, Rounding rounding) {
  Rounded fast = round_unbounded(value, format, rounding);
  fast.magnitude = std::min<int64_t>(fast.magnitude, int64_t{format.max_code()} + 1);
  return fast == round_unbounded(Exact(value), format, rounding);
}

TEST(Formats, HaveTheirPublishedLimits) {
  const std::vector<std::tuple<const Format*, double, double>> limits{{&kE4m3, 448, 0x1p-9},
                                                                      {&kE5m2, 57344, 0x1p-16},
                                                                      {&kE4m3Fnuz, 240, 0x1p-10},
                                                                      {&kE5m2Fnuz, 57344, 0x1p-17},
                                                                      {&kE2m3, 7.5, 0.125},
                                                                      {&kE3m2, 28, 0.0625},
                                                                      {&kE2m1, 6, 0.5},
                                                                      {&kUe4m3, 448, 0x1p-9},
                                                                      {&kF16, 65504, 0x1p-24},
                                                                      {&kBf16, 0x1.FEp127, 0x1p-133},
                                                                      {&kE8m0, 0x1p127, 0x1p-126},
                                                                      {&kF32, 0x1.FFFFFEp127, 0x1p-149}};
  ASSERT_EQ(limits.size(), kFloatFormats.size());
  for (const auto& [format, largest, code_one] : limits) {
    EXPECT_EQ(max_value(*format), largest) << format->name;
    EXPECT_EQ(decode(*format, 1), code_one) << format->name;
  }
}

TEST(Formats, RanksFollowTheNumberLine) {
  for (const Format* format : kFloatFormats) {
    if (format->bits() > 16) continue;
    const Acceptance finite = Acceptance::any_finite(*format);
    for (int64_t rank = finite.low; rank < finite.high; ++rank) {
      const double value = decode(*format, code_at(*format, rank));
      const double next = decode(*format, code_at(*format, rank + 1));
      ASSERT_TRUE(value < next || (value == 0 && std::signbit(value) && !std::signbit(next)))
          << format->name << rank;
      ASSERT_EQ(rank_of(*format, code_at(*format, rank)), rank);
    }
  }
}

TEST(Rounding, TheFastPathIsTheDefinitionAtEveryBoundaryOfTheNarrowFormats) {
  for (const Format* format : kFloatFormats) {
    for (int64_t code = 0; format->bits() <= 8 && code <= format->max_code(); ++code) {
      const double value = magnitude_value(*format, code);
      for (const double boundary : {value, (value + magnitude_value(*format, code + 1)) / 2}) {
        for (const double near :
             {std::nextafter(boundary, 0), boundary, std::nextafter(boundary, kInfinity)}) {
          for (const Rounding rounding : kRoundings) {
            ASSERT_TRUE(fast_is_defined(near, *format, rounding)) << format->name << " " << near;
            ASSERT_TRUE(near == 0 || fast_is_defined(-near, *format, rounding))
                << format->name << " " << -near;
          }
        }
      }
    }
  }
}

TEST(Rounding, TheFastPathIsTheDefinitionForAnyNumber) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const bool negative = random.coin();
    // Few significant bits make ties likely.
    const int dropped = random.between(11, 63);
    const auto significand = static_cast<int64_t>(random.next() >> dropped) | 1;
    for (const Format* format : kFloatFormats) {
      const int exponent = random.between(format->min_exponent() - 30, format->max_exponent() + 2);
      const double value = std::ldexp(static_cast<double>(significand), exponent - std::ilogb(significand));
      for (const Rounding rounding : kRoundings)
        ASSERT_TRUE(fast_is_defined(negative ? -value : value, *format, rounding));
    }
  });
}

TEST(Rounding, AgreesWithTheProcessorsOwnConversionToF32) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const int dropped = random.between(0, 63);
    const int64_t significand = static_cast<int64_t>(random.next()) >> dropped;
    const double value = std::ldexp(static_cast<double>(significand), random.between(-192, 80));
    ASSERT_TRUE(round_to(value, kF32) == static_cast<double>(static_cast<float>(value)));
  });
}

TEST(Rounding, EachModeBreaksATieItsOwnWay) {
  const auto in_each_mode = [](double value) {
    std::vector<double> results;
    results.reserve(kRoundings.size());
    for (const Rounding rounding : kRoundings) results.push_back(accepted(value, {&kE4m3, rounding}).at(0));
    return results;
  };
  EXPECT_THAT(in_each_mode(1.0625), ElementsAre(1, 1.125, 1, 1.125, 1));
  EXPECT_THAT(in_each_mode(-1.1875), ElementsAre(-1.25, -1.25, -1.125, -1.125, -1.25));
  EXPECT_THAT(accepted(1.0625 + 0x1p-40, {&kE4m3}), ElementsAre(1.125));
}

TEST(Rounding, OverflowIsTestedAfterRounding) {
  EXPECT_THAT(accepted(464, {&kE4m3}), ElementsAre(448));
  EXPECT_THAT(accepted(464.01, {&kE4m3}), ElementsAre(IsNan()));
  EXPECT_THAT(accepted(61439.9, {&kE5m2}), ElementsAre(57344));
  EXPECT_THAT(accepted(-61440, {&kE5m2}), ElementsAre(-kInfinity));
  EXPECT_THAT(accepted(248, {&kE4m3Fnuz}), ElementsAre(IsNan()));
  EXPECT_THAT(accepted(-1e9, saturating(kE5m2)), ElementsAre(-57344));
  EXPECT_THAT(accepted(1e9, {&kE4m3, Rounding::toward_zero}), ElementsAre(448));
  EXPECT_THAT(accepted(-1e9, {&kE5m2, Rounding::up}), ElementsAre(-57344));
  EXPECT_THAT(accepted(kInfinity, {&kE2m1}), ElementsAre(6));
}

TEST(Rounding, TheSignOfZeroCounts) {
  EXPECT_TRUE(accept_rounded(-0x1p-10, {&kE4m3}, {}).contains(kE4m3, 0x80));
  EXPECT_FALSE(accept_rounded(-0x1p-10, {&kE4m3}, {}).contains(kE4m3, 0x00));
  EXPECT_TRUE(accept_rounded(-0x1p-11, {&kE4m3Fnuz}, {}).contains(kE4m3Fnuz, 0x00));
  EXPECT_FALSE(accept_rounded(-0x1p-11, {&kE4m3Fnuz}, {}).contains(kE4m3Fnuz, 0x80));
}

TEST(Rounding, AnOpenChoiceAcceptsEachWayUntilItIsDeclared) {
  EXPECT_THAT(accepted(kInfinity, saturating(kE4m3)), ElementsAre(448, IsNan()));
  EXPECT_THAT(accepted(kInfinity, saturating(kE4m3), {{"saturated_infinity", "max"}}), ElementsAre(448));
  EXPECT_THAT(accepted(3, {&kE8m0}), ElementsAre(2, 4));
  EXPECT_THAT(accepted(3, {&kE8m0}, {{"e8m0_ties", "up"}}), ElementsAre(4));
  EXPECT_THAT(accepted(0, {&kE8m0}), ElementsAre(0x1p-127, IsNan()));
  EXPECT_THAT(accepted(-4, {&kE8m0}, {{"negative_to_unsigned", "magnitude"}}), ElementsAre(4));
  EXPECT_THAT(accepted(kNan, {&kE2m1}, {{"unrepresentable_nan", "max"}}), ElementsAre(6));
  EXPECT_FALSE(accept_rounded(kNan, {&kE2m1}, {}).contains(kE2m1, 0x03));
}

TEST(Rounding, BitsAboveANarrowFormatAreNeverRight) {
  EXPECT_FALSE(Acceptance::anything(kE2m1).contains(kE2m1, 0x12));
  EXPECT_FALSE(Acceptance::anything(kUe4m3).contains(kUe4m3, 0x80));
}

}  // namespace
}  // namespace fpconform
