#pragma once

// The shapes of operations whose tensors all have one shape.

#include <array>

#include "cases/case.h"
#include "cases/shapes/space.h"

namespace fpconform {

// Lengths on both sides of the usual vector widths, unroll counts and work-group sizes.
inline constexpr std::array<int64_t, 18> kOddLengths{1,  2,  3,  5,   7,   9,   15,  17,   31,
                                                     33, 63, 65, 127, 129, 255, 257, 1025, 4099};

// The problem at another shape, with elements that are drawn from its own.
Problem drawn_from(const Problem& source, const Shape& shape, Random& random);

// Lets the case's generator fill any shape, with elements that are drawn from its first part.
void make_resizable(Case& test, const Fit& fit);

// Makes a generator out of a function that fills any shape.
Resize pointwise_generator(std::string stem, const Aim& aim, const Fit& fit,
                           std::function<Problem(const Shape& shape, Random& random)> fill);

// Makes the cases from `first` on repeat their elements up to the fit's multiples, unless they have a shape.
void fit_pointwise_cases(const Fit& fit, CaseList& cases, size_t first);

inline constexpr Aim kPointwiseShapes = shapes_aim("an index that wraps, or a grid that is too small");

}  // namespace fpconform
