#pragma once

// The part of the checker that holds the output `flags` to a reference.

#include "references/check/reference.h"
#include "references/flags/expected_flags.h"

namespace fpconform {

// Adds to `verdict`, which is that on the values, what is wrong with the flags of the right ones. Wrong flags
// are findings, and do not count in Verdict::wrong. Under Tininess::any, one rule must fit all of them.
void check_flags(const FlagReference& flags, MakeReference* values, const Problem& problem,
                 const Outputs& outputs, const Declaration& declaration, Verdict& verdict);

}  // namespace fpconform
