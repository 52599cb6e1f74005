#pragma once

#include <functional>

#include "references/check/reference.h"
#include "references/matmul/terms.h"

namespace fpconform {

// Cuts the outputs of a batch item, which is that matrix of the output, into tiles for the checker. With
// `may_join`, a tile holds one row for each class of equal ones. Returns false if a visit has.
bool visit_tiles(const MatmulItem& item, int64_t matrix, bool may_join, const TileVisit& visit);

// Visits decoded tiles that together hold each output of the item once, from several threads. It serves
// callers that compute outputs and check none.
void for_each_decoded_tile(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit);

}  // namespace fpconform
