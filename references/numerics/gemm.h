#pragma once

// Products of matrices in machine arithmetic, in no fixed order and perhaps with fused multiply-adds. Callers
// bound their error.

#include <cstdint>

namespace fpconform {

// Rows of `stride` elements, of which the first `depth` count.
template <class Number>
struct Factor {
  const Number* data;
  int64_t rows;
  int64_t stride;
};

// Adds a times the transpose of b to `sums`, which is dense. It uses the calling thread alone.
void add_product(const Factor<double>& a, const Factor<double>& b, int64_t depth, double* sums);
void add_product(const Factor<float>& a, const Factor<float>& b, int64_t depth, float* sums);

}  // namespace fpconform
