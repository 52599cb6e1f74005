#pragma once

// Rewrites a matmul with integer operands, zero points or offsets as a plain one, which has the usual bound.

#include "framework/problem.h"

namespace fpconform {

// Returns true if the problem has zero points, offsets, or one operand of integers.
bool needs_plain_operands(const Problem& problem);

// Returns a matmul of floats with equal sums. Two integer operands lose their zero points first, as they do
// in an integer unit. Beside activations that are floats, a kernel may sum the elements, the zero points and
// the offsets apart, so each of them gets a segment of K to itself.
Problem with_plain_operands(const Problem& problem);

}  // namespace fpconform
