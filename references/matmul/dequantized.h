#pragma once

// A matmul whose kernel may round its operands to 16 bits before it multiplies them: one with 16-bit
// activations and narrower weights, or one that declares `operands`.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

Verdict judge_dequantized_matmul(const Problem& problem, const Output& out, const Declaration& declaration);

}  // namespace fpconform
