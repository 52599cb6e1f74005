#pragma once

// The conversion and elementwise kernels. The vendor's file supplies group_index and thread_index.

#include "backends/gpu/kernels/elements.h"
#include "backends/gpu/kernels/functions.h"

namespace fpconform::gpu::FPCONFORM_ISA {

// This thread's four neighbours in a row. `count` is less at the end of a row, and 0 past the last row.
class Quad {
 public:
  FPCONFORM_DEVICE explicit Quad(const PointwiseArguments& p) {
    const Index index = (Index{group_index()} * kPointwiseThreads) + thread_index();
    const Index per_row = (p.columns + kQuad - 1) / kQuad;
    row_ = index / per_row;
    column_ = index % per_row * kQuad;
    count_ = row_ < p.rows ? p.columns - column_ : 0;
  }

  FPCONFORM_DEVICE Values load(const Matrix& matrix) const {
    if (matrix.data == nullptr) return {};
    Codes codes{};
    for (int i = 0; i < kQuad; ++i) {
      if (i < count_) codes[i] = load_code(matrix, offset_in(matrix, 0, row_, column_ + i));
    }
    return widen(matrix.type, codes);
  }

  FPCONFORM_DEVICE void store(const Matrix& matrix, const Codes& codes) const {
    for (int i = 0; i < kQuad; ++i) {
      if (i < count_) store_code(matrix, offset_in(matrix, 0, row_, column_ + i), codes[i]);
    }
  }

 private:
  Index row_;
  Index column_;
  Index count_;
};

FPCONFORM_KERNEL(convert, PointwiseArguments) {
  const Quad quad(p);
  quad.store(p.out, narrow(p.narrowing, quad.load(p.a)));
}

FPCONFORM_KERNEL(elementwise, PointwiseArguments) {
  const Quad quad(p);
  Values values = quad.load(p.a);
  const Values b = quad.load(p.b);
  const Values c = quad.load(p.c);
#pragma unroll
  for (int i = 0; i < kQuad; ++i) values[i] = evaluate(p.function, values[i], b[i], c[i]);
  quad.store(p.out, narrow(p.narrowing, values));
}

}  // namespace fpconform::gpu::FPCONFORM_ISA
