#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// A failed verdict notes the known accumulators that would have accepted the outputs.
Verdict judge_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration);

}  // namespace fpconform
