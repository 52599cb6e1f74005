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

Tensor transposed(const Tensor& tensor) {
  const TensorSpec& old = tensor.spec();
  const int64_t rows = old.rows();
  const int64_t columns = old.columns();
  Shape shape = old.shape.size() < 2 ? Shape{1, columns} : old.shape;
  std::swap(shape[shape.size() - 2], shape.back());
  Tensor result({old.name, old.format, shape});
  for (int64_t first = 0; first < tensor.size(); first += rows * columns) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        result.set_code(first + (column * rows) + row, tensor.code(first + (row * columns) + column));
    }
  }
  return result;
}

std::vector<int64_t> integers_of(const Tensor& tensor) {
  std::vector<int64_t> values(static_cast<size_t>(tensor.size()));
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = integer_value(tensor.format(), tensor.code(i));
  return values;
}

}  // namespace fpconform
