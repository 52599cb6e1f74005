#pragma once

#include <cmath>
#include <optional>

#include "references/numerics/rounding.h"
#include "references/replay/replayable.h"

namespace fpconform {

// An infinity or a NaN says only that the sum reached the largest value. Nothing if an intermediate may have
// done so.
inline std::optional<Rounded> rounded_sum_in(Code code, const Format& format, const Truth& truth) {
  const int64_t magnitude = format.is_finite(code) ? code & format.magnitude_mask() : format.max_code();
  if (magnitude == format.max_code() && truth.may_overflow) return std::nullopt;
  return Rounded{format.is_nan(code) ? truth.exact < 0 : (code & format.sign_mask()) != 0, magnitude};
}

inline bool takes_part(const Truth& truth) {
  return truth.norm > 0 && std::isfinite(truth.exact + truth.norm + truth.slack);
}

// The least error, beyond the slack, that a sum must have had to be rounded to `got`, with its sign and as a
// share of the norm. It is never more than the real error, so the output's rounding can raise no alarm.
inline double excess_of(Rounded got, const Truth& truth, const Encoding& encoding) {
  const Format& format = *encoding.format;
  got.magnitude = std::min<int64_t>(got.magnitude, format.max_code());
  const bool negative = got.magnitude == 0 ? truth.exact < 0 : got.negative;
  const double size = magnitude_value(format, got.magnitude);
  const double below = got.magnitude == 0 ? 0 : size - magnitude_value(format, got.magnitude - 1);
  const double above = magnitude_value(format, got.magnitude + 1) - size;
  double from_below = 0.5;
  if (!is_nearest(encoding.rounding)) from_below = rounds_away(encoding.rounding, negative, false, 1) ? 1 : 0;
  const double exact = negative ? -truth.exact : truth.exact;
  const double most =
      got.magnitude == format.max_code() ? kInfinity : size + ((1 - from_below) * above) + truth.slack;
  const double nearest = std::clamp(exact, size - (from_below * below) - truth.slack, most);
  return (negative ? exact - nearest : nearest - exact) / truth.norm;
}

}  // namespace fpconform
