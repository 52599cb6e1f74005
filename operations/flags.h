#pragma once

// The output `flags`, which any operation with Operation::flags can gain.

#include "framework/limits.h"
#include "framework/problem.h"

namespace fpconform {

class Reading;

// Gives the problem that output if the backend names it and the reference knows the flags, and takes it away
// otherwise. A pattern under `understands` does not count, since released plugins have some.
void ask_for_flags(Problem& problem, const Limits& limits, const Declaration& declaration);

// Returns the flags of a dump, in the shape of `out`, if it has them or says that it must. Throws UsageError.
std::optional<Output> read_flags(Reading& reading);

}  // namespace fpconform
