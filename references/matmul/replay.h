#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/replay/replayable.h"

namespace fpconform {

// The batch items of a matmul, for the sharp tests. The arguments must outlive the result.
ReplayableMatrices replayable_matmul(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
