#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "framework/format.h"

namespace fpconform {

// The codes that are right for one output: a range of ranks, perhaps NaN, perhaps both far ends.
struct Acceptance {
  static constexpr int64_t kFar = int64_t{1} << 40;

  int64_t low = kFar;  // the range is empty while low > high
  int64_t high = -kFar;
  bool nan = false;
  int64_t ends = kFar;  // magnitudes from here up are right with either sign: an intermediate may overflow

  static constexpr Acceptance only(int64_t rank) { return {rank, rank}; }
  static constexpr Acceptance only_nan() { return {.nan = true}; }
  static constexpr Acceptance any_finite(const Format& format) {
    return {format.sign_bits == 0 ? 0 : rank_of(format, true, format.most_negative_magnitude()),
            format.max_code()};
  }
  static constexpr Acceptance anything(const Format& format) {
    Acceptance set = any_finite(format);
    set.nan = format.has_nan();
    if (format.has_infinity()) set.ends = format.max_code() + 1;
    return set;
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
    return (low <= rank && rank <= high) || (code & format.magnitude_mask()) >= ends;
  }

  // True if one value alone is right. The two zeros count as one, and so do all NaNs.
  constexpr bool is_pinned(const Format& format) const {
    if (ends != kFar) return false;
    if (!has_range()) return true;
    return !nan && (low == high || (format.has_negative_zero() && low == -1 && high == 0));
  }

  // The smallest set that holds both.
  constexpr Acceptance operator|(const Acceptance& other) const {
    return {std::min(low, other.low), std::max(high, other.high), nan || other.nan,
            std::min(ends, other.ends)};
  }

  constexpr Acceptance with_either_zero(const Format& format) const {
    return has_zero(format) ? *this | Acceptance{rank_of(format, format.sign_bits != 0, 0), 0} : *this;
  }

  bool operator==(const Acceptance&) const = default;
};

// What a reference says about one output.
struct Expectation {
  Acceptance set;
  double exact = 0;
  double bound = 0;

  // For a kernel that may also go another way, which has its own exact value.
  Expectation or_else(const Expectation& other) const {
    return {set | other.set, exact, std::max(bound, std::fabs(other.exact - exact) + other.bound)};
  }
};

}  // namespace fpconform
