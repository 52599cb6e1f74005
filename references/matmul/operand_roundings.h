#pragma once

// The ways in which a kernel may round its operands to 16 bits before it multiplies them. Each is an ordinary
// matmul, and an output must be right for one of them.

#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

// False if the problem as it stands is the only way.
bool may_round_operands(const Problem& problem, const Declaration& declaration);

// Those of the whole problem, applied to it or to some of its rows.
std::vector<Problem> ways_to_round(const Problem& whole, const Problem& problem,
                                   const Declaration& declaration);

// The same problem with B's values in f32.
Problem with_plain_weights(const Problem& problem);

}  // namespace fpconform
