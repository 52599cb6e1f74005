#pragma once

#include <optional>

#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// Nothing unless an output is wrong.
std::optional<Pictures> draw_pictures(const Problem& problem, const Outputs& outputs, const Verdict& verdict);

}  // namespace fpconform
