#pragma once

// Short sums that aim at the decisions of a dot-product unit. The `step-*` cases and the probe are made of
// them.

#include "cases/case.h"

namespace fpconform {

enum class SumKind : uint8_t { ties, sticky, cancellation, shifts, overflow, underflow, specials, dense };
inline constexpr std::array kSumKinds{SumKind::ties,     SumKind::sticky,   SumKind::cancellation,
                                      SumKind::shifts,   SumKind::overflow, SumKind::underflow,
                                      SumKind::specials, SumKind::dense};

// This is longer than two of the longest intervals at which kernels promote.
inline constexpr int64_t kDepthOfLongSum = 2304;

// Fills the first `depth` K positions of a matmul without a batch, and c if it has one. The rest become zero.
// Row i of A and row i of B form one aimed sum, so those lie on the output's diagonal. Most aim at the bits
// that `step` names, and the others at any.
void fill_aimed_sums(Problem& problem, SumKind kind, const StepFit& step, int64_t depth, Random& random);

}  // namespace fpconform
