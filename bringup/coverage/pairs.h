#pragma once

// Measures what the cases of a family reach, from their inputs and intermediates, and never from their names.

#include <span>

#include "cases/case.h"
#include "framework/coverage.h"

namespace fpconform {

// Returns bins that count problems. A trait is a hazard ("hazard.above-f16"), a class of one axis
// ("class.K.long") or an option ("option.bias"). There is a bin for each trait that occurs, and one for each
// two traits of different kinds ("hazard.above-f16 & class.K.long"), which is reachable unless they exclude
// each other. Each intermediate has the bins "NAME.above-f16", "NAME.below-f16" and "NAME.over-11-bits".
CoverGroup count_pairs(std::span<const Case> family, uint64_t seed);

}  // namespace fpconform
