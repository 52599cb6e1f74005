#pragma once

// The shapes that the cases of all operations draw on.

#include <array>

#include "cases/case.h"

namespace fpconform {

// Lengths on both sides of the usual vector widths, unroll counts and work-group sizes.
inline constexpr std::array<int64_t, 18> kOddLengths{1,  2,  3,  5,   7,   9,   15,  17,   31,
                                                     33, 63, 65, 127, 129, 255, 257, 1025, 4099};

// For an operation whose tensors all have one shape: makes the cases from `first` on repeat their elements up
// to the fit's multiples.
void fit_pointwise_cases(const Fit& fit, std::vector<Case>& cases, size_t first);

}  // namespace fpconform
