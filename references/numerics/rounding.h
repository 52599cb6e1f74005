#pragma once

// Rounds a float64 to any format, and says which codes are right for the result. Every reference ends here.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "framework/acceptance.h"
#include "framework/declaration.h"
#include "framework/format.h"

namespace fpconform {

// A number rounded as if the format had no largest exponent. A magnitude above max_code() has overflowed.
struct Rounded {
  bool negative;
  int64_t magnitude;

  bool operator==(const Rounded&) const = default;
};

// Says whether a value strictly between two neighbours goes to the one of larger magnitude. `past_midpoint`
// is negative below their midpoint, zero on it and positive above.
constexpr bool rounds_away(Rounding rounding, bool negative, bool lower_is_odd, int past_midpoint) {
  switch (rounding) {
    case Rounding::nearest_even: return past_midpoint > 0 || (past_midpoint == 0 && lower_is_odd);
    case Rounding::nearest_away: return past_midpoint >= 0;
    case Rounding::toward_zero: return false;
    case Rounding::up: return !negative;
    case Rounding::down: return negative;
  }
  return false;
}

// This is the fast form of the definition in exact.h. `value` is finite. In a format without zero, anything
// below the smallest value becomes that value.
constexpr Rounded round_unbounded(double value, const Format& format, Rounding rounding) {
  const auto bits = std::bit_cast<uint64_t>(value);
  const bool negative = (bits >> 63) != 0;
  const int exponent = static_cast<int>((bits >> 52) & 0x7FF) - 1023;
  if (value == 0 || (!format.has_zero && exponent < format.min_exponent())) return {negative, 0};

  // 1. Split the significand at the format's last place, which stops falling below the normal range.
  //    Past 54 dropped bits only "more than nothing, less than half" matters, so float64 subnormals may
  //    get the implicit bit too.
  const uint64_t significand = (bits & ((uint64_t{1} << 52) - 1)) | (uint64_t{1} << 52);
  const int binade = std::max(exponent, format.min_exponent());
  const int dropped = std::min(52 - format.fraction_bits + binade - exponent, 55);
  const uint64_t half = uint64_t{1} << (dropped - 1);
  const uint64_t rest = significand & ((2 * half) - 1);

  // 2. The implicit bit carries into the exponent field, as does a significand that rounds up to 2.
  const int64_t lower = (int64_t{binade + format.bias - 1} * (int64_t{1} << format.fraction_bits)) +
                        static_cast<int64_t>(significand >> dropped);
  const int past_midpoint = static_cast<int>(rest > half) - static_cast<int>(rest < half);
  const bool away = rest != 0 && rounds_away(rounding, negative, (lower & 1) != 0, past_midpoint);
  return {negative, lower + (away ? 1 : 0)};
}

// Returns the one right code for a finite number, once the overflow rule has been applied. Integers saturate.
constexpr Acceptance accept_finite(Rounded value, const Encoding& encoding) {
  const Format& format = *encoding.format;
  if (format.is_integer()) {
    return Acceptance::only(value.negative ? -std::min(value.magnitude, format.most_negative_magnitude())
                                           : std::min<int64_t>(value.magnitude, format.max_code()));
  }
  if (value.magnitude > format.max_code()) {
    // Rounding toward zero never leaves the finite values, with or without saturation.
    const bool clamps = encoding.overflow == Overflow::saturate || !format.has_nan() ||
                        !rounds_away(encoding.rounding, value.negative, false, 1);
    if (!clamps && !format.has_infinity()) return Acceptance::only_nan();
    value.magnitude = format.max_code() + (clamps ? 0 : 1);
  }
  return Acceptance::only(rank_of(format, value.negative, value.magnitude));
}

// Returns the codes to which some number from `low` to `high` rounds.
constexpr Acceptance accept_between(Rounded low, Rounded high, const Encoding& encoding) {
  const Acceptance ends = accept_finite(low, encoding) | accept_finite(high, encoding);
  if (!ends.nan || (!ends.has_range() && low.negative == high.negative)) return ends;
  // An end that overflowed to NaN passed the largest finite value on its way.
  const Encoding clamped{encoding.format, encoding.rounding, Overflow::saturate};
  return ends | accept_finite(low, clamped) | accept_finite(high, clamped);
}

constexpr Acceptance accept_between(double low, double high, const Encoding& encoding) {
  return accept_between(round_unbounded(low, *encoding.format, encoding.rounding),
                        round_unbounded(high, *encoding.format, encoding.rounding), encoding);
}

// Returns the right codes for any float64 rounded once, NaN and infinity included. There is more than one
// only where the declaration leaves a choice open.
Acceptance accept_rounded(double value, const Encoding& encoding, const Declaration& declaration);

// Returns the codes that a NaN or either infinity can become.
Acceptance accept_nonfinite(const Encoding& encoding, const Declaration& declaration);

// This serves callers that want one answer and not a set. It settles the open choices as the cpu backend
// declares them.
const Declaration& usual_choices();
// Returns the right code under usual_choices().
Code rounded_code(double value, const Encoding& encoding);

// Rounds as an IEEE operation in a signed format does: to nearest-even, and to infinity on overflow.
double round_to(double value, const Format& format);

// Returns the nearest finite code.
Code nearest_code(double value, const Format& format);

// Returns a bound on |(1 + d1)...(1 + dn) - 1| for n roundings to nearest in `format`. It exceeds the true
// bound by more than 2^-49, so it also covers a few float64 roundings in the code that applies it.
constexpr double rounding_error(int count, const Format& format) {
  const double total = count * power_of_two(-format.fraction_bits - 1);
  return total / (1 - total);
}

// These return the exponents of the leading and of the lowest set bit of a finite number that is not zero.
constexpr int leading_bit(double value) {
  return static_cast<int>((std::bit_cast<uint64_t>(value) >> 52) & 0x7FF) - 1023;
}
constexpr int lowest_bit(double value) {
  return leading_bit(value) - 52 + std::countr_zero(std::bit_cast<uint64_t>(value) | (uint64_t{1} << 52));
}

}  // namespace fpconform
