#pragma once

// The shapes at which the generator `shapes` runs. docs/cases.md lists the classes.

#include <span>

#include "cases/shapes/space.h"

namespace fpconform {

// Every family of kernels meets the coarse classes. The most used families meet the fine ones, which are the
// buckets by which libraries pick a kernel, and the dear shapes.
enum class Detail : uint8_t { coarse, fine };

std::span<const Shape> matmul_shapes(Detail detail);
// For the generators of the epilogue and of strides: one shape for each path that has an epilogue of its own.
std::span<const Shape> epilogue_shapes(Detail detail);
std::span<const Shape> weight_only_shapes(Detail detail);
std::span<const Shape> attention_shapes(Detail detail);
// More queries, or more heads, than a grid has blocks.
std::span<const Shape> widest_attention_shapes();
// More keys than a 16-bit index reaches, for one query and for a tile of them.
std::span<const Shape> widest_mask_shapes();
// In one of the three spaces of groups.
std::span<const Shape> grouped_shapes(const Space& space);
std::span<const Shape> paged_shapes(Detail detail);
// Returns the shapes of matrices, and the widths at which kernels with a block of threads for each row
// branch.
std::span<const Shape> fused_shapes(Detail detail);
std::span<const Shape> matrix_shapes(Detail detail);
std::span<const Shape> pointwise_shapes(Detail detail);

}  // namespace fpconform
