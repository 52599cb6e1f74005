#pragma once

#include <vector>

#include "references/matmul/item.h"
#include "references/sharp/replayable.h"

namespace fpconform {

// The scaled products of one output, before the epilogue.
struct ProductSums {
  double sum;
  double squares;
};

// Of each output of the region, by two f32 matrix products.
std::vector<ProductSums> estimate_products(const MatmulItem& item, const Region& region);

}  // namespace fpconform
