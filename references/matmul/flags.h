#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/flags/expected_flags.h"

namespace fpconform {

// An output of a bit-exact matmul has the flags that any of its unit's steps raise, if nothing else computes
// it.
FlagReference matmul_flags(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
