#pragma once

// The ways in which a kernel may round its operands to 16 bits before it multiplies them. Each is an ordinary
// matmul, and an output must be right for one of them.

#include <optional>

#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

// False if the problem as it stands is the only way.
bool may_round_operands(const Problem& problem, const Declaration& declaration);

// With `only_row_of_b`, the other rows of B may be left zero.
std::vector<Problem> ways_to_round(const Problem& problem, const Declaration& declaration,
                                   std::optional<int64_t> only_row_of_b = std::nullopt);

// The same problem with B's values in f32.
Problem with_plain_weights(const Problem& problem);

}  // namespace fpconform
