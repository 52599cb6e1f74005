#pragma once

// Kernels choose their code path by the class of each extent, and most faults need two classes to meet.

#include <functional>
#include <vector>

#include "framework/tensor.h"

namespace fpconform {

// Extents that kernels treat alike.
using ExtentClass = std::vector<int64_t>;
using AxisClasses = std::vector<ExtentClass>;

struct CoverBudget {
  std::function<double(const Shape&)> cost;
  double usual;  // a shape costs more only if its pair of classes does
  double most;   // dearer pairs are left out
};

// Few shapes in which each two classes of two axes meet. The members of a class take turns.
std::vector<Shape> pairwise_cover(const std::vector<AxisClasses>& axes, const CoverBudget& budget);

}  // namespace fpconform
