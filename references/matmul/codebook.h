#pragma once

// A matmul whose B holds indices into a codebook.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// The same problem with B's values in f32.
Problem with_plain_weights(const Problem& problem);

Verdict judge_codebook_matmul(const Problem& problem, const Output& out, const Declaration& declaration);

}  // namespace fpconform
