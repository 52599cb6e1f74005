#pragma once

// A matmul whose kernel may round its operands to 16 bits before it multiplies them: one with 16-bit
// activations and narrower weights, or one that declares `operands`.

#include "references/check/reference.h"

namespace fpconform {

// The problem must outlive the result.
OutputReference sums_of_rounded_operands(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
