#pragma once

// The fast path for large matmuls. It finds an inner set that is surely right and an outer one that surely
// holds all that is, and settles an output where the verdict and its strength are the same for every set
// between.

#include <vector>

#include "references/matmul/fast/bulk.h"

namespace fpconform {

bool can_screen(const MatmulItem& item);

// Returns the places that it could not settle.
std::vector<Place> screen(Tile& tile, const BulkOperand& a, const BulkOperand& b);

}  // namespace fpconform
