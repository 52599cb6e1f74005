#include "references/check/strength_meter.h"

#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

bool rounds_to_zero(double exact, const Encoding& encoding) {
  if (!std::isfinite(exact)) return false;
  if (exact < 0 && encoding.format->sign_bits == 0) return true;
  return round_unbounded(exact, *encoding.format, encoding.rounding).magnitude == 0;
}

}  // namespace

void StrengthMeter::add(const Expectation& expected, int64_t outputs) {
  const Format& format = *encoding_.format;
  const bool pinned = expected.set.is_pinned(format);
  const bool accepts_zero = expected.set.has_zero(format);
  const bool wrongly_zero = accepts_zero && !pinned && !rounds_to_zero(expected.exact, encoding_);
  strength_.outputs += outputs;
  strength_.pinned += pinned ? outputs : 0;
  strength_.nonzero += !accepts_zero || wrongly_zero ? outputs : 0;
  strength_.accept_zero += wrongly_zero ? outputs : 0;
  if (accepts_zero) return;
  if (pinned || 4 * expected.bound < std::fabs(expected.exact)) strength_.has_tight_output = true;
  if (strength_.caught_error() > 0) measure_caught_error(expected);
}

// How far the exact value could grow or shrink before it rounds to a code outside the set.
void StrengthMeter::measure_caught_error(const Expectation& expected) {
  const Format& format = *encoding_.format;
  const Acceptance& set = expected.set;
  const double size = std::fabs(expected.exact);
  if (!set.has_range() || !std::isfinite(size) || size == 0) return;
  const int64_t outer = magnitude_at(format, set.low < 0 ? set.low : set.high);
  const int64_t inner = magnitude_at(format, set.low < 0 ? set.high : set.low);
  const auto edge = [&](int64_t inside, int64_t outside) {
    const double beyond = magnitude_value(format, outside);
    return is_nearest(encoding_.rounding) ? (magnitude_value(format, inside) + beyond) / 2 : beyond;
  };
  if (outer < format.max_code()) {
    strength_.caught_above = std::clamp((edge(outer, outer + 1) / size) - 1, 0.0, strength_.caught_above);
  }
  if (inner > 0) {
    strength_.caught_below = std::clamp(1 - (edge(inner, inner - 1) / size), 0.0, strength_.caught_below);
  }
}

}  // namespace fpconform
