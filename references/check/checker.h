#pragma once

// The checker holds a kernel's outputs to a reference, and makes every verdict. It chooses among the
// reference's ways, has each output checked tile by tile, runs the sharp tests, and joins the results.

#include "references/check/options.h"
#include "references/check/reference.h"

namespace fpconform {

Verdict check(MakeReference* reference, const Problem& problem, const Outputs& outputs,
              const Declaration& declaration, const CheckOptions& options = {});

// Checks one way alone. A user's reference has only that, and no problem.
Verdict check(const Way& way, const Outputs& outputs, const Declaration& declaration = {},
              const CheckOptions& options = {});

// Returns what the reference expects of each element of one output, in the way that fits the kernel's outputs
// best. `outputs` may be empty if the reference does not read them, and the way is then the first.
std::vector<Expectation> expectations_of(MakeReference* reference, const Problem& problem,
                                         const Outputs& outputs, const Declaration& declaration,
                                         std::string_view output = "out");

}  // namespace fpconform
