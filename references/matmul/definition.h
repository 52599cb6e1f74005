#pragma once

#include "references/matmul/terms.h"

namespace fpconform {

// The definition of what is right for output (i, j), term by term in multiprecision.
Expectation define_matmul_output(const MatmulTerms& terms, int64_t i, int64_t j);

// Its exact value, rounded once. Every term is finite.
Rounded round_matmul_output(const MatmulTerms& terms, int64_t i, int64_t j);

}  // namespace fpconform
