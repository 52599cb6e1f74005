#pragma once

#include <functional>

#include "references/matmul/terms.h"
#include "references/sharp/suspects.h"

namespace fpconform {

// Judges every output on all cores, in memory that does not grow with the item. An output is right if it is
// so in one of the ways, and examples show the inputs of `shown`. The verdict is that of the definition, but
// the examples come in the order of the tiles.
//
// The sharp tests need the same products. So if it can, it also returns their screening of a single way.
std::optional<Screening> judge_in_tiles(std::span<const MatmulItem> ways, const MatmulItem& shown,
                                        OutputCheck& check,
                                        const std::function<MatrixScreen()>& start_screening = {});

// Visits pieces of the item that together hold each output once, several at a time.
void for_each_piece(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit);

}  // namespace fpconform
