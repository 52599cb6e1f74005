#pragma once

// Scales that a user saved as a kernel takes them: tiled, shuffled, or four to a word.

#include <optional>

#include "files/dump_reader.h"

namespace fpconform {

// If a setting or their shape says that the scales of `data` have such a layout, makes them dense and returns
// their block. `fit_as_they_are`: their shape is that of dense ones.
std::optional<Block> undo_layout(DumpReader& reader, Output& scales, const TensorSpec& data,
                                 const std::string& block_key, bool fit_as_they_are);

}  // namespace fpconform
