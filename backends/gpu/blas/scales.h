#pragma once

// The scale modes of cuBLASLt and hipBLASLt, and how each lies in memory.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/support/call.h"

namespace fpconform::blas {

enum class ScaleLayout : uint8_t {
  none,
  scalar,
  outer_vector,
  vector_128,
  block_128,
  ue4m3_tiles,     // 128 rows by 4 blocks
  ue8m0_tiles,     // 128 rows by 4 blocks
  ue8m0_rows,      // as the operand lies
  ue8m0_shuffled,  // 32 rows by 8 blocks
  ue8m0_slabs      // all rows by 4 blocks
};

// A pair of scale modes that a library allows together.
struct Scaling {
  std::string_view scheme;  // as in the ids of the cases
  ScaleLayout a;
  ScaleLayout b;
  size_t least_version;  // the library's first version with these modes, in its own numbering
  std::string_view needs;
  std::string_view suffix;  // tells the modes of one scheme apart

  bool is_by_128() const { return a == ScaleLayout::vector_128 || a == ScaleLayout::block_128; }
  bool is_mx() const { return a >= ScaleLayout::ue8m0_tiles; }
};

inline constexpr std::string_view kNoMode = "has no mode for these operands and scales";

// Returns the scalings that describe the call's scales and break no rule. Throws Unsupported, with the rule,
// if none is left.
std::vector<Scaling> fitting_scalings(std::string_view library, std::span<const Scaling> scalings,
                                      const backend::Call& call,
                                      const std::function<std::string_view(const Scaling&)>& broken_rule);

// The scales of one batch item, as a library reads them.
std::vector<std::byte> pack_scales(const backend::TensorView& scales, int64_t item, ScaleLayout layout);

// Fills a matrix of scales from the tiles of 128 rows by 4 blocks that a library wrote.
void unpack_tiles(std::span<const std::byte> tiles, const backend::TensorView& scales);

}  // namespace fpconform::blas
