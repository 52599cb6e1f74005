#pragma once

// A matmul whose kernel may round its operands to 16 bits before it multiplies them: one with 4-bit weights,
// or one that declares `operands`.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// The same problem with B's values in f32.
Problem with_plain_weights(const Problem& problem);

bool is_dequantized(const Problem& problem, const Declaration& declaration);
Verdict judge_dequantized_matmul(const Problem& problem, const Output& out, const Declaration& declaration);

}  // namespace fpconform
