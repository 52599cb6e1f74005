#pragma once

// Draws the maps of a report, which show where the wrong outputs lie and which codes they depend on.

#include <optional>

#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// Returns nothing unless an output is wrong.
std::optional<Pictures> draw_pictures(const Problem& problem, const Outputs& outputs, const Verdict& verdict);

}  // namespace fpconform
