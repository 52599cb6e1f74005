#pragma once

#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

// Finds the cause, and what the outputs would pass with, where no kernel can be launched again.
void explain_outputs(Problem&& problem, Outputs&& outputs, const Declaration& declaration, Result& result);

// The cause of a matmul that is too large to explain whole, from the outputs around the first wrong one.
Cause cause_in_window(Problem& problem, Outputs& outputs, const Verdict& verdict,
                      const Declaration& declaration);

}  // namespace fpconform
