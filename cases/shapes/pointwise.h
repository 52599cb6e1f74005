#pragma once

// The shapes of operations whose tensors all have one shape.

#include "cases/family.h"
#include "cases/shapes/classes.h"

namespace fpconform {

// The problem at another shape, with elements that are drawn from its own.
Problem drawn_from(const Problem& source, const Shape& shape, Random& random);

// Lets the case's generator fill any shape, with elements that are drawn from its first part.
void make_resizable(Case& test, const Fit& fit);

using FillPointwise = std::function<Problem(const Shape& shape, Random& random)>;

// Adds the cases that aim at positions and not at values: odd lengths, padded strides, the classes of
// shapes and the hazards.
void add_position_cases(const Signature& signature, const Family& family, const FillPointwise& fill,
                        Tier tier_of_strides, Detail detail, const Fit& fit, CaseList& cases);

// Makes the cases from `first` on repeat their elements up to the fit's multiples, unless they have a shape.
void fit_pointwise_cases(const Fit& fit, CaseList& cases, size_t first);

}  // namespace fpconform
