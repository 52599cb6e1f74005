#pragma once

// Top-k routing in which the experts' rows are weighed, added up, or both. docs/bounds.md derives the bound.

#include "references/check/reference.h"

namespace fpconform {

// The arguments must outlive the result.
OutputReference combined_experts(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
