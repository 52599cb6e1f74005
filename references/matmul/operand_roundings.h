#pragma once

// Lists the ways in which a kernel may round its operands to 16 bits before it multiplies them. Each is an
// ordinary matmul, and an output must be right for one of them.

#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

// Returns false if the problem as it stands is the only way.
bool may_round_operands(const Problem& problem, const Declaration& declaration);

// Returns `problem` as each way rounds it. It is `whole`, which decides what ways there are, or a subproblem
// of that.
std::vector<Problem> ways_to_round(const Problem& whole, const Problem& problem,
                                   const Declaration& declaration);

// Returns the problem with B's values in f32.
Problem with_plain_weights(const Problem& problem);

}  // namespace fpconform
