#pragma once

#include "references/check/reference.h"

namespace fpconform {

// The code for one element of a problem with the input `random`, if the fraction is cut to as many bits.
Code stochastic_code(const Problem& problem, int64_t index);

// A conversion with stochastic rounding. docs/bounds.md derives its tests.
MakeReference stochastic_reference;

}  // namespace fpconform
