#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "framework/problem.h"
#include "references/numerics/real_range.h"

namespace fpconform {

// What a scale is chosen from.
struct Extent {
  double largest = 0;        // of the finite magnitudes
  double least_largest = 0;  // that a kernel which computes them may have found
  RealRange values{kInfinity, -kInfinity};
  int64_t largest_at = -1;
  int64_t nonfinite_at = -1;
  bool has_infinity = false;
  bool may_overflow = false;  // on the way to a computed value, which may then be NaN

  // Joining has the effect of adding the other's elements, each in its turn.
  void join(const Extent& other);
  void add(const RealRange& value, int64_t index) {
    if (!value.is_finite()) {
      nonfinite_at = index;
      has_infinity = has_infinity || !std::isnan(value.low);
      return;
    }
    values = {std::min(values.low, value.low), std::max(values.high, value.high)};
    least_largest = std::max(least_largest, value.least_magnitude());
    if (value.magnitude() > largest || largest_at < 0) {
      largest = value.magnitude();
      largest_at = index;
    }
  }
};

// Returns the extent of each block of a tensor with this spec. The values are those of x, unless some have
// been computed.
std::vector<Extent> extents_of_blocks(const TensorSpec& spec, const Block& block, const Tensor& x,
                                      std::span<const RealRange> computed);

}  // namespace fpconform
