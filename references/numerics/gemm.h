#pragma once

// Multiplies matrices in float64, in no fixed order and perhaps with fused multiply-adds, so callers must
// bound the error. panels.h has the quicker products in f32, whose operands the caller has to pack.

#include <cstdint>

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

// Attention's bound needs two products in which each row has a centre for each column. One sums the values'
// distances from it, and the other the larger of each distance and the value's magnitude.
struct Distances {
  const double* values;         // [depth][columns]
  const double* centres;        // [rows][columns]
  const double* for_distances;  // the factors of each product, [depth][rows]
  const double* for_larger;
  double* of_distances;  // the sums of each product, [rows][columns]
  double* of_larger;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

void add_distances(const Distances& distances);

}  // namespace fpconform
