#pragma once

// The references as functions, for those who want the right answer and not a verdict.

#include "framework/problem.h"

namespace fpconform {

// One of the right codes for a value, with the choices that `compute` makes.
Code rounded_code(double value, const Encoding& encoding);

// The outputs of a convert, quantize, matmul or attention problem, each rounded once from its exact value,
// which for attention is a float64. Open choices are made as the cpu backend declares them. Throws UsageError
// for another operation.
Outputs compute(const Problem& problem);

// rounded_code of each element, on all cores.
void convert_into(const Tensor& x, const Encoding& encoding, Tensor& out);

}  // namespace fpconform
