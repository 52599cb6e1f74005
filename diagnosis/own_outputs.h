#pragma once

#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

class Budget;
struct Part;

// Finds the cause, and what the outputs would pass with, where no kernel can be launched again.
void explain_outputs(Problem&& problem, Outputs&& outputs, const Declaration& declaration, Result& result);

// The same within a given budget.
void explain_within(Budget& budget, Part& whole, const Declaration& declaration, Result& result);

}  // namespace fpconform
