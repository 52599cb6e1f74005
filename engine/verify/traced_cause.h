#pragma once

// Finds the formula of a C++ reference that a kernel keeps in f16, beyond that format's range.

#include "framework/result.h"
#include "references/replay/number_trial.h"

namespace fpconform {

// `blank` knows the reference's inputs, and has followed no run yet. The cause is `unknown` if no overflow
// gives the outputs.
Cause cause_by_trace(const Outputs& got, const NumberReference& reference, const Declaration& declaration,
                     const NumberTrace& blank);

}  // namespace fpconform
