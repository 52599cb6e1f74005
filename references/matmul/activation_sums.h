#pragma once

// The reference of a matmul whose kernel quantizes its activations. It is that of the quantized problem, and
// each interval grows by what the open codes and scales of its row can change in that very sum.

#include "references/check/reference.h"

namespace fpconform {

// The declaration's activations must apply to the problem. The result holds all that it needs.
OutputReference sums_of_quantized_activations(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
