#pragma once

// Generators at shapes that no tier lists.

#include <span>

#include "cases/case.h"

namespace fpconform {

// "1x7168x2112", as users type it. Throws UsageError.
Shape parse_shape(std::string_view text);

// Each generator of these cases, at each shape that has its axes. Throws UsageError for a shape that none takes.
std::vector<Case> at_shapes(std::span<const Case> cases, std::span<const Shape> shapes);

// Adds `count` new cases: generators of those that `pattern` selects, at shapes drawn from the seed.
void add_explored(std::vector<Case>& cases, const std::string& pattern, int64_t count, uint64_t seed);

// The case that this whole id names, if one of these cases has its generator.
std::optional<Case> resized_for(std::span<const Case> cases, const std::string& id);

}  // namespace fpconform
