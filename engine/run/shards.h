#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cases/case.h"

namespace fpconform {

// Roughly the work of running and judging a case. It depends on the case alone, so that all machines agree.
int64_t estimated_cost(const Case& test);

// Returns the products, or else the outputs, of one launch of a case. It is 0 if only building the case
// tells.
int64_t steps_shown_by_id(const Case& test);

// The positions of one shard's cases, in order. All shards have about the same cost.
std::vector<size_t> positions_in(std::span<const Case> cases, Shard shard);

}  // namespace fpconform
