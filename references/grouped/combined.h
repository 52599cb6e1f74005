#pragma once

// Top-k routing in which the experts' rows are weighed, added up, or both. docs/bounds.md derives the bound.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

Verdict judge_combined_experts(const Problem& problem, const Output& out, const Declaration& declaration);
void compute_combined_experts(const Problem& problem, Tensor& out);

}  // namespace fpconform
