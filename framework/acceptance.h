#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "framework/format.h"

namespace fpconform {

// The codes that are right for one output: a range of ranks, perhaps NaN, perhaps both far ends, and perhaps
// one more code.
struct Acceptance {
  static constexpr int64_t kFar = int64_t{1} << 40;

  int64_t low = kFar;  // the range is empty while low > high
  int64_t high = -kFar;
  bool nan = false;
  int64_t ends = kFar;  // magnitudes from here up are right with either sign: an intermediate may overflow
  int64_t also = kFar;  // a right rank outside the range, such as that of an integer sum that has wrapped

  static constexpr Acceptance only(int64_t rank) { return {rank, rank}; }
  static constexpr Acceptance only_nan() { return {.nan = true}; }
  static constexpr Acceptance any_finite(const Format& format) {
    return {format.sign_bits == 0 ? 0 : rank_of(format, true, format.most_negative_magnitude()),
            format.max_code()};
  }
  static constexpr Acceptance anything(const Format& format) {
    return any_finite(format) | any_nonfinite(format);
  }
  static constexpr Acceptance any_nonfinite(const Format& format) {
    return {.nan = format.has_nan(), .ends = format.has_infinity() ? format.max_code() + 1 : kFar};
  }

  constexpr bool has_range() const { return low <= high; }
  constexpr bool has_zero(const Format& format) const {
    return format.has_zero && low <= 0 && high >= rank_of(format, true, 0);
  }

  constexpr Code some_code(const Format& format) const {
    return has_range() ? code_at(format, low) : format.nan_code();
  }

  constexpr bool contains(const Format& format, Code code) const {
    if (!format.is_valid(code)) return false;
    if (format.is_nan(code)) return nan;
    const int64_t rank = rank_of(format, code);
    return (low <= rank && rank <= high) || rank == also || (code & format.magnitude_mask()) >= ends;
  }

  // True if one value alone is right. The two zeros count as one, and so do all NaNs.
  constexpr bool is_pinned(const Format& format) const {
    if (ends != kFar || also != kFar) return false;
    if (!has_range()) return true;
    return !nan && (low == high || (format.has_negative_zero() && low == -1 && high == 0));
  }

  // The smallest set that holds both.
  constexpr Acceptance operator|(const Acceptance& other) const {
    const Acceptance both{std::min(low, other.low), std::max(high, other.high), nan || other.nan,
                          std::min(ends, other.ends)};
    return both.with_rank(also).with_rank(other.also);
  }

  // The range grows to take the rank in only if the set has one outside its range already.
  constexpr Acceptance with_rank(int64_t rank) const {
    Acceptance set = *this;
    if (rank == kFar || rank == also || (low <= rank && rank <= high)) return set;
    if (has_range() && also == kFar) {
      set.also = rank;
    } else {
      set.low = std::min(low, rank);
      set.high = std::max(high, rank);
    }
    return set;
  }

  constexpr Acceptance with_either_zero(const Format& format) const {
    return has_zero(format) ? *this | Acceptance{rank_of(format, format.sign_bits != 0, 0), 0} : *this;
  }

  bool operator==(const Acceptance&) const = default;
};

// When an output that is in its set says nothing about the kernel.
enum class Unjudged : uint8_t {
  never,
  if_nonfinite,  // a right kernel gives the right value, or overflows on the way, or lets in a masked NaN
  always,
  as_padding,  // always, and no use is made of it, as of an element whose scale is 0
};

// What a reference says about one output.
struct Expectation {
  Acceptance set;
  double exact = 0;
  double bound = 0;
  Unjudged unjudged = Unjudged::never;

  // For an output of which nothing can be demanded.
  static Expectation anything(const Format& format, double exact = kNan) {
    return {Acceptance::anything(format), exact, kInfinity, Unjudged::always};
  }

  // For a kernel that may also arrive at one of these codes, by way of a value that is not finite.
  Expectation or_nonfinite(const Acceptance& codes) const {
    // The values between the right one and an infinity stay wrong.
    Acceptance both = set | Acceptance{.nan = codes.nan, .ends = codes.ends};
    if (codes.has_range()) both = both.with_rank(codes.low).with_rank(codes.high);
    return {both, exact, bound, std::max(unjudged, Unjudged::if_nonfinite)};
  }

  // For a kernel that may also go another way, which has its own exact value.
  Expectation or_else(const Expectation& other) const {
    return {set | other.set, exact, std::max(bound, std::fabs(other.exact - exact) + other.bound),
            std::max(unjudged, other.unjudged)};
  }
};

}  // namespace fpconform
