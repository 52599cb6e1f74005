#pragma once

// What the descriptions of plain and of paged attention share.

#include <vector>

#include "operations/reading.h"

namespace fpconform {

inline constexpr Axis kOne{"1", AxisKind::uncut};

// Returns `roles`, followed by the tensors that both operations have after their operands.
std::vector<TensorRole> with_softmax_roles(std::vector<TensorRole> roles, AxisKind of_heads,
                                           const std::vector<Axis>& out, std::vector<Axis> lse);

// A batch of sequences becomes more heads, which keeps each group of them together.
inline Shape as_heads(const TensorSpec& spec) { return {spec.matrices(), spec.rows(), spec.columns()}; }

// Returns a tensor of three or more axes with the two before the last exchanged, as [B,L,H,D] for [B,H,L,D].
Tensor with_heads_exchanged(const Tensor& tensor);

// Adds alpha, and the window, the soft cap and the sinks if the dump has them.
void add_softmax_options(Reading& reading, int64_t heads, int64_t depth);

// Returns lse with the heads first, as [batch, heads, queries], whichever way round it is stored.
Output read_log_sum_exp(DumpReader& reader, int64_t batch, int64_t heads, int64_t queries);

}  // namespace fpconform
