#pragma once

// Multiplies matrices in float64, in no fixed order and perhaps with fused multiply-adds, so callers must
// bound the error. panels.h has the quicker products in f32, whose operands the caller has to pack.

#include <cstdint>
#include <vector>

namespace fpconform {

// Rows begin `stride` elements apart, and their elements lie `step` apart.
struct Factor {
  const double* data;
  int64_t rows;
  int64_t stride;
  int64_t step = 1;
};

// Adds a times the transpose of b to `sums`, which is dense. It uses the calling thread alone.
void add_product(const Factor& a, const Factor& b, int64_t depth, double* sums);

// Returns the sum of a[k] * (b[k] * scales[k]), whose inner product is rounded to f32. The count is a
// multiple of 16.
double scaled_dot(const double* a, const float* b, const float* scales, int64_t count);

// Describes some products. `weight` is the sum of their magnitudes, and `largest` passes over NaNs.
struct GroupSums {
  double sum = 0;
  double weight = 0;
  double largest = 0;
};

// Sums each `group` of the products a[k] * b[k] apart. The last group may be shorter.
std::vector<GroupSums> sum_groups(const double* a, const double* b, int64_t count, int64_t group);

}  // namespace fpconform
