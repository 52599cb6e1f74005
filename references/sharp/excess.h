#pragma once

#include <cmath>
#include <optional>

#include "references/numerics/rounding.h"
#include "references/sharp/replayable.h"

namespace fpconform {

// Nothing for one that is no number or may have saturated, since that says little of the sum behind it.
inline std::optional<Rounded> ordinary_output(const Format& format, Code code) {
  const int64_t magnitude = code & format.magnitude_mask();
  if (!format.is_finite(code) || magnitude >= format.max_code()) return std::nullopt;
  return Rounded{(code & format.sign_mask()) != 0, magnitude};
}

inline bool takes_part(const Truth& truth) {
  return truth.norm > 0 && std::isfinite(truth.exact + truth.norm + truth.slack);
}

// The least error, beyond the slack, that a sum must have had to be rounded to `got`, with its sign and as a
// share of the norm. It is never more than the real error, so the output's rounding can raise no alarm.
inline double excess_of(Rounded got, const Truth& truth, const Encoding& encoding) {
  const Format& format = *encoding.format;
  if (got.magnitude >= format.max_code()) return 0;
  const bool negative = got.magnitude == 0 ? truth.exact < 0 : got.negative;
  const double size = magnitude_value(format, got.magnitude);
  const double below = got.magnitude == 0 ? 0 : size - magnitude_value(format, got.magnitude - 1);
  const double above = magnitude_value(format, got.magnitude + 1) - size;
  double from_below = 0.5;
  if (!is_nearest(encoding.rounding)) from_below = rounds_away(encoding.rounding, negative, false, 1) ? 1 : 0;
  const double exact = negative ? -truth.exact : truth.exact;
  const double nearest = std::clamp(exact, size - (from_below * below) - truth.slack,
                                    size + ((1 - from_below) * above) + truth.slack);
  return (negative ? exact - nearest : nearest - exact) / truth.norm;
}

}  // namespace fpconform
