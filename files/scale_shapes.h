#pragma once

// From the shape in which a user saved some scales to the block that each one covers.

#include <optional>
#include <string>
#include <vector>

#include "files/dump_reader.h"

namespace fpconform {

struct ScaleReading {
  Block block;
  bool transposed;  // the stored rows run along K
  bool shared;      // one set of scales serves every batch item
};

// The readings of scales of shape `stored` for `data`, whose last axis is K. `transposed` is the orientation
// to expect. With more than one, the user must choose.
std::vector<ScaleReading> scale_readings(const Shape& stored, const TensorSpec& data,
                                         std::optional<Block> named, bool transposed);

// Puts the scales of `data` into the shape of a problem, and their block into its attribute `block_key`.
Output read_scales(DumpReader& reader, Output scales, const TensorSpec& data, const std::string& block_key,
                   bool transposed, Problem& problem);

// The block that `block_key` names, if it does.
std::optional<Block> named_block(const DumpReader& reader, const std::string& block_key);

}  // namespace fpconform
