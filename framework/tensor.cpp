#include "framework/tensor.h"

#include <functional>
#include <numeric>

namespace fpconform {

std::string shape_text(const Shape& shape) {
  std::vector<std::string> extents;
  extents.reserve(shape.size());
  for (const int64_t extent : shape) extents.push_back(std::to_string(extent));
  return join(extents, "x");
}

Shape coordinates(const Shape& shape, int64_t index) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return position;
}

int64_t TensorSpec::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Tensor::Tensor(TensorSpec spec)
    : spec_(std::move(spec)),
      size_(spec_.size()),
      width_(spec_.format->bytes()),
      bytes_(static_cast<size_t>(size_ * width_)) {}

}  // namespace fpconform
