#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/replay/replayable.h"

namespace fpconform {

// The heads of an attention, for the sharp tests. The arguments must outlive the result.
ReplayableMatrices replayable_attention(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
