#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "framework/execution/executor.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// What lies in outputs, padding and guard zones before a launch. Launches alternate between the two: no
// output can be right as both, and a kernel that ignores a stray NaN cannot also ignore a huge number.
enum class Filler : uint8_t { nan, large };

// One launch of a kernel, as seen from its memory.
struct Observation {
  Reply reply;
  Outputs outputs;
  Verdict memory;  // writes beside an output or to an input
};

// Lays the problem out between guard zones in the executor's memory, launches it, and looks at what changed.
// `variant` chooses among the kernels that the backend has for it.
Observation observe(Executor& executor, const Problem& problem, Filler filler, int64_t variant = 0);

// Returns true if an output of a launch with that filler may not have been written.
bool holds_filler(const Outputs& outputs, Filler filler);

// Marks, in both launches, the elements that still hold their filler after each.
void mark_unwritten(Outputs& after_nan, Outputs& after_large);

}  // namespace fpconform
