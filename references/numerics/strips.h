#pragma once

// Multiplies the short strips of keys that attention works on, in f32 or in float64. Sums are taken in no
// fixed order and perhaps with fused multiply-adds, so callers must bound the error.

#include <cstdint>

namespace fpconform::strips {

// B is packed into panels of so many columns, of which the last is filled up.
inline constexpr int64_t kWidth = 16;

template <class Number>
struct Product {
  const Number* a;  // Rows begin `stride` elements apart, and their elements lie `step` apart.
  int64_t stride;
  int64_t step;
  const Number* b;  // [panel][depth][kWidth]
  int64_t rows;
  int64_t columns;
  int64_t depth;
  double* sums;  // [rows][columns]
  bool adds;     // The product is added to the sums, and else it replaces them.
  // If this is set, each element of B counts as its distance from the centre of the sum that it enters.
  const double* centres = nullptr;
};

void multiply(const Product<float>& product);
void multiply(const Product<double>& product);

}  // namespace fpconform::strips
