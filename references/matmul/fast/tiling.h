#pragma once

#include <functional>

#include "references/matmul/terms.h"
#include "references/sharp/suspects.h"

namespace fpconform {

// Judges every output on all cores, in memory that does not grow with the item. An output is right if it is
// so in one of the ways, and examples show the inputs of `shown`. The verdict is that of the definition, but
// the examples come in the order of the tiles.
//
// The sharp tests need the same products. So if it can, it also returns the suspects of a single way.
std::optional<Suspects> judge_in_tiles(std::span<const MatmulItem> ways, const MatmulItem& shown,
                                       OutputCheck& check,
                                       const std::function<SuspectSearch()>& start_suspect_search = {});

// Visits pieces of the item that together hold each output once, several at a time.
void for_each_piece(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit);

}  // namespace fpconform
