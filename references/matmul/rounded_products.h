#pragma once

// Finds what the key `products` costs a sum, for the sharp tests' slack. Rounding a product depends on no
// order, so the loss is known exactly.

#include "references/matmul/item.h"

namespace fpconform {

// Returns the most by which rounding each product to the declared format moves the sum of products of one
// output. The products may be rounded with their scales or without them. `alpha` is not applied.
double error_of_rounded_products(const MatmulItem& item, int64_t row, int64_t column);

}  // namespace fpconform
