#pragma once

// Inner products from which the arithmetic of an unknown matrix unit can be worked out.

#include "cases/random.h"
#include "framework/problem.h"

namespace fpconform {

// Fills row `row` of both operands and of their scales, and that element of the diagonal of `c`.
void draw_sample(Problem& matmul, int64_t row, Random& random);

}  // namespace fpconform
