#pragma once

#include <functional>

#include "references/matmul/terms.h"

namespace fpconform {

// Judges every output on all cores, in memory that does not grow with the item. The verdict is that of the
// definition, but the examples come in the order of the tiles.
void judge_in_tiles(const MatmulItem& item, const Output& out, OutputCheck& check);

// Visits pieces of the item that together hold each output once, several at a time.
void for_each_piece(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit);

}  // namespace fpconform
