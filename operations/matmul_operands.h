#pragma once

// Reading the operands of a matmul or of a grouped one, in the forms that libraries keep them in.

#include "operations/reading.h"

namespace fpconform {

// The tensors that both operations have. `items` is the axis that B's matrices count along.
std::vector<TensorRole> operand_roles(Axis items);

Tensor read_activations(Reading& reading);

// Adds B as [N,K], with its scales, zero points and offsets. `shape` has as many matrices as the problem.
// Weights whose groups lie scattered along K put that axis into another order, in `a` too.
void add_weights(Reading& reading, Tensor& a, const Shape& shape);

// Adds the scales and zero points of `a`, which the problem has already.
void add_scales_of_a(Reading& reading, const TensorSpec& data);

// An output of i32 takes integers alone.
void check_integer_sums(const Reading& reading);

}  // namespace fpconform
