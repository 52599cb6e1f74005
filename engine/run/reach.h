#pragma once

// Generators at shapes that no tier lists.

#include <span>

#include "cases/case.h"

namespace fpconform {

// "1x7168x2112", as users type it. Throws UsageError.
Shape parse_shape(std::string_view text);

// The cases that the patterns have selected, with the explored ones added and the others moved to the user's
// shapes. Throws UsageError for a shape or a pattern that no generator can follow.
std::vector<Case> within_reach(std::vector<Case> cases, std::vector<std::string> patterns, const Reach& reach,
                               uint64_t seed);

// The case that this whole id names, if one of these cases has its generator.
std::optional<Case> resized_for(std::span<const Case> cases, const std::string& id);

}  // namespace fpconform
