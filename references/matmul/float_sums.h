#pragma once

// The reference of a matmul whose operands and output are floats. definition.h says what is right for each
// output, and the files under fast/ find the same sets sooner.

#include "references/check/reference.h"

namespace fpconform {

enum class SumMethod : uint8_t {
  dense,      // Every output gets its set from one float64 product.
  bracketed,  // An f32 product brackets the outputs, and only those that this leaves open get their sets.
  bracketed_by_class,  // Besides, rows of an operand that have the same bits are multiplied only once.
};

// Returns the method that is quickest at this size. All of them give the same verdict.
SumMethod quickest_method(const Problem& problem);

// The problem must outlive the result.
OutputReference float_sums(const Problem& problem, const Declaration& declaration, SumMethod method);

// Returns how many tiles of this matmul repay a thread. See OutputReference::tiles_per_task.
int64_t matmul_tiles_per_task(const Problem& problem);

}  // namespace fpconform
