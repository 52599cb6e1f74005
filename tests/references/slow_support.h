#pragma once

// What the slow evaluations of docs/bounds.md have in common.

#include <cmath>
#include <initializer_list>

#include "cases/random.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform::slow {

// The references use float64 and their own exp and log. These evaluations use the C library's, and more bits
// where the compiler has them.
using Real = long double;

inline constexpr Real kU = 0x1p-24L;

// Returns h of docs/bounds.md, the largest relative error of one rounding to the format.
inline Real unit_roundoff(const Format& format) { return std::ldexp(Real{1}, -format.fraction_bits - 1); }
inline Real least_normal(const Format& format) { return std::ldexp(Real{1}, format.min_exponent()); }
inline Real least_value(const Format& format) {
  return std::ldexp(least_normal(format), -format.fraction_bits);
}

// Returns the textbook bound on the relative error of so many roundings in a row.
inline Real roundings(Real count, const Format& format = kF32) {
  return count * unit_roundoff(format) / (1 - (count * unit_roundoff(format)));
}

inline Real rounded(Real value, const Format& format) { return round_to(static_cast<double>(value), format); }

struct Interval {
  Real low;
  Real high;
};

// Checks that a set reaches from the code of one end of the interval to that of the other. Each end is known
// only to within `slack`, so either of the two codes passes where that straddles a tie.
inline void expect_ends(const Acceptance& set, const Encoding& encoding, const Interval& interval,
                        Real slack) {
  const Format& format = *encoding.format;
  const auto value_of = [&](Real real) {
    return decode(format, rounded_code(static_cast<double>(real), encoding));
  };
  ASSERT_TRUE(set.has_range());
  EXPECT_EQ(set.also, Acceptance::kFar);
  for (const auto& [rank, end] : {std::pair{set.low, interval.low}, {set.high, interval.high}}) {
    EXPECT_GE(decode(format, code_at(format, rank)), value_of(end - slack));
    EXPECT_LE(decode(format, code_at(format, rank)), value_of(end + slack));
  }
}

template <class Choice>
Choice one_of(Random& random, std::initializer_list<Choice> choices) {
  return choices.begin()[random.below(std::ssize(choices))];
}

}  // namespace fpconform::slow
