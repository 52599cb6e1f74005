#pragma once

#include "references/check/reference.h"
#include "references/flags/expected_flags.h"

namespace fpconform {

// The random bits that one rounding is given. Only the lowest `count` of them matter.
struct RandomBits {
  uint32_t bits;
  int count;
};

// Returns the right codes for a value that is rounded by these bits.
Acceptance accept_stochastic(double value, RandomBits random, const Encoding& encoding,
                             const Declaration& declaration);
// Returns the flags that a value raises whichever way it goes, and leaves the others open.
ExpectedFlags stochastic_flags(double value, const Encoding& encoding, Tininess tininess);

// These return the code that results if the fraction is cut to as many bits as are given. The problem has the
// input `random`.
Code stochastic_code(double value, RandomBits random, const Encoding& encoding);
Code stochastic_code(const Problem& problem, int64_t index);

// A conversion with stochastic rounding. docs/bounds.md derives its tests.
MakeReference stochastic_reference;

}  // namespace fpconform
