#pragma once

// Some sums round exactly once, in whatever order a kernel takes them. Their result is then fixed by the
// declared rounding, and needs no bound. docs/bounds.md derives this under "Sums that round once".

#include <optional>

#include "references/matmul/terms.h"

namespace fpconform {

// Returns true if a sum of so many terms that are not zero can be one of them.
bool may_round_once(const MatmulItem& item, int64_t nonzero);

// Returns true if such a sum's set need not hold the exact value rounded to the output's format.
bool may_exclude_exact_value(const MatmulItem& item);

// Returns nothing unless this output rounds once. `sum` is its sum, which is finite and stays within range.
std::optional<Expectation> expect_single_rounding(const MatmulTerms& terms, int64_t i, int64_t j,
                                                  const SumOfTerms& sum);

}  // namespace fpconform
