#pragma once

// From the shape in which a user saved some scales to the block that each one covers.

#include <optional>
#include <string>
#include <vector>

#include "files/dump_reader.h"

namespace fpconform {

// Which way round a grid of scales is stored.
struct Orientation {
  bool k_first = false;
  bool is_certain = false;  // otherwise it is that of the scaled tensor, and only the one to try first
};

struct ScaleReading {
  Block block;
  bool transposed;  // the stored rows run along K
  bool shared;      // one set of scales serves every batch item
};

// The readings of scales of shape `stored` for `data`, whose last axis is K. With more than one, the user
// must choose.
std::vector<ScaleReading> scale_readings(const Shape& stored, const TensorSpec& data,
                                         std::optional<Block> named, Orientation orientation);

// Puts the scales of `data` into the shape of a problem, and their block into its attribute `block_key`.
Output read_scales(DumpReader& reader, Output scales, const TensorSpec& data, const std::string& block_key,
                   Orientation orientation, Problem& problem);

// The block that `block_key` names, if it does.
std::optional<Block> named_block(DumpReader& reader, const std::string& block_key);

// Returns the orientation that the setting NAME_layout gives, if it is dense or transposed.
std::optional<Orientation> named_orientation(DumpReader& reader, const std::string& name);

}  // namespace fpconform
