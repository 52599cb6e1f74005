#pragma once

// Defines what is right for an output of a matmul, term by term in multiprecision. docs/bounds.md derives it
// under "Sums". Everything in fast/ is a shortcut to the same sets, and tests hold each to this file.

#include "references/matmul/terms.h"

namespace fpconform {

Expectation define_matmul_output(const MatmulTerms& terms, int64_t i, int64_t j);

// Returns the exact value of an output whose terms are all finite, rounded once.
Rounded round_matmul_output(const MatmulTerms& terms, int64_t i, int64_t j);

}  // namespace fpconform
