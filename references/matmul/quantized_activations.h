#pragma once

// Derives the operand that a kernel makes of `a` under the key `activations`. The quantizer's reference says
// which scales and codes are right. Nearly always that is one of each, and the rest are listed here as open.
// docs/bounds.md derives this under "Quantized activations".

#include <cstdint>
#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "references/numerics/real_range.h"

namespace fpconform {

// Another right code changes the element at `k` by an amount in this range, with its scale applied.
struct OpenCode {
  int64_t k;
  RealRange change;
};

// Another right scale makes the elements from `first` to `end` smaller by up to this share.
struct OpenScale {
  int64_t first;
  int64_t end;
  double share;
};

// What a right kernel may choose in one row of `a`.
struct OpenRow {
  std::vector<OpenCode> codes;
  std::vector<OpenScale> scales;
  // Every f32 scale is open in its last bits. Those are kept apart, since one cheap bound covers them all.
  std::vector<OpenScale> last_bits;
  double norm_of_last_bits = 0;  // the root sum of squares of what they can take from the elements
  // The row holds a value that the quantizer cannot express, so nothing can be demanded of its sums.
  bool is_unjudged = false;

  bool is_open() const { return is_unjudged || !codes.empty() || !scales.empty() || !last_bits.empty(); }
};

struct QuantizedActivations {
  // This matmul has `a` and `scale_a` as the kernel makes them, less any zero points. Where several codes or
  // scales are right it has the largest, so that its bound covers the others.
  Problem problem;
  std::vector<OpenRow> rows;  // They count on through the batch.
};

// The declaration's activations must apply to the problem.
QuantizedActivations quantize_activations(const Problem& problem, const Declaration& declaration);

}  // namespace fpconform
