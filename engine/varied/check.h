#pragma once

// Checks a kernel by a user's reference, on generated inputs. docs/any-kernel.md is the manual.

#include "engine/run/run.h"
#include "engine/varied/bench.h"

namespace fpconform::varied {

// Of the options, it follows the patterns, the tier, the budget, the waivers and `shrinks`. The bench draws
// from the same seed. The gate has still to decide on the report. Throws UsageError.
RunReport check(Bench& bench, const RunOptions& options);

}  // namespace fpconform::varied
