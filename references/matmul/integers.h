#pragma once

// What integer operands add to a matmul: zero points, offsets, and sums that stay integers.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// True if it has zero points, offsets, or one operand of integers.
bool needs_plain_operands(const Problem& problem);

// The same sums as a matmul of floats. Two integer operands lose their zero points first, as an integer unit
// has it. Beside activations that are floats, a kernel may sum the elements, the zero points and the offsets
// apart, so each of them gets a segment of K to itself.
Problem with_plain_operands(const Problem& problem);

// The inputs that an example shows, from the problem as it was given.
void describe_examples(const Problem& problem, const Declaration& declaration, Verdict& verdict);

// For an output of i32.

}  // namespace fpconform
