#pragma once

// What cuBLASLt documents about FP8 and FP4 matmul: its scale modes, their layouts, and the problems that it
// takes. Nothing here calls it.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backends/support/call.h"

namespace fpconform::cuda {

enum class ScaleLayout : uint8_t {
  none,
  scalar,
  outer_vector,
  vector_128,
  block_128,
  ue8m0_tiles,
  ue4m3_tiles
};

// A pair of scale modes that the library allows together.
struct LibraryScaling {
  std::string_view name;
  ScaleLayout a;
  ScaleLayout b;
  size_t least_version;  // of those that know these modes, as cublasLtGetVersion numbers them
  std::string_view needs;
};

enum class Accumulation : uint8_t { promoted, fast };

// Each way to state the problem to the library. Throws Unsupported, with the rule, if there is none.
std::vector<LibraryScaling> library_scalings(const backend::Call& call, Accumulation accumulation);

// The scales of one batch item, as the library reads them.
std::vector<std::byte> pack_scales(const backend::TensorView& scales, int64_t item, ScaleLayout layout);

}  // namespace fpconform::cuda
