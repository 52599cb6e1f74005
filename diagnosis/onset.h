#pragma once

#include <functional>

#include "cases/case.h"

namespace fpconform {

// Nothing for a case that the kernel declines, or that says nothing either way.
using FailsWithSeed = std::function<std::optional<bool>(const Case& test, uint64_t seed_offset)>;

// Runs a failed case's generator at other extents, one axis at a time, and finds the nearest at which it
// passes. A border counts only if other seeds agree, since a rare fault comes and goes with the data.
std::vector<Onset> onsets_of(const Case& failed, const FailsWithSeed& fails);

}  // namespace fpconform
