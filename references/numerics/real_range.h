#pragma once

#include <algorithm>
#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {

// The values that an intermediate of a kernel may have. Rounding never reverses an order, so the ends of a
// range give the ends of what it rounds to.
struct RealRange {
  double low;
  double high;

  bool is_finite() const { return std::isfinite(low) && std::isfinite(high); }
  double magnitude() const { return std::max(std::fabs(low), std::fabs(high)); }
  double least_magnitude() const { return std::max({low, -high, 0.0}); }

  RealRange widened(double error) const { return {low - error, high + error}; }
  RealRange rounded(const Format& format) const { return {round_to(low, format), round_to(high, format)}; }
  RealRange or_rounded(const Format& format) const {
    const RealRange other = rounded(format);
    return {std::min(low, other.low), std::max(high, other.high)};
  }

  friend RealRange operator+(const RealRange& left, const RealRange& right) {
    return {left.low + right.low, left.high + right.high};
  }
  friend RealRange operator*(const RealRange& left, const RealRange& right) {
    const auto [least, most] = std::minmax(
        {left.low * right.low, left.low * right.high, left.high * right.low, left.high * right.high});
    return {least, most};
  }
};

}  // namespace fpconform
