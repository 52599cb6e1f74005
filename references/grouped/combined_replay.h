#pragma once

// The sharp tests for experts whose rows are weighed or added up.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/replay/replayable.h"

namespace fpconform {

// Returns the replays for each way in which a kernel may round its operands. `apart` is the same problem with
// one f32 row for each token and slot, and without routing weights.
std::vector<ReplayableMatrices> replayable_experts(const Problem& problem, const Problem& apart,
                                                   const Declaration& declaration);

// Returns the format to which a kernel may round an expert's row, its routing weight and their product.
inline const Format& format_of_expert_rows(const Encoding& out) {
  return out.format->bits() == 16 ? *out.format : kF32;
}

}  // namespace fpconform
