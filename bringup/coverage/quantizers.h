#pragma once

// What a quantizer's coverage has beyond that of a conversion.

#include "bringup/coverage/points.h"
#include "operations/operation.h"

namespace fpconform {

// Appends the bins of the blocks, if the kernel chooses their scales.
void count_blocks(const Problem& problem, const Way& way, const Declaration& declaration,
                  std::vector<Bin>& bins);

// Returns the corners that an element divided by its scale can meet.
ResultPoints corners_of_quotients(const Problem& problem);

}  // namespace fpconform
