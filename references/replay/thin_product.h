#pragma once

// A few rows times a large matrix, as in a model's step for one token. The time goes to reading the matrix,
// so this reads it in its own format, and not as a copy in float64 that is up to four times as large.

#include <span>

#include "framework/tensor.h"

namespace fpconform {

// Writes the float64 product of dense rows and a matrix of bf16, f16 or f32, one of whose strides is 1.
void multiply_thin(std::span<const double> rows, const StridedMatrix& matrix, const Format& format,
                   std::span<double> products);

}  // namespace fpconform
