#include "framework/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <mutex>
#include <numeric>

#include "framework/lists.h"
#include "framework/platform/memory.h"

namespace fpconform {
namespace {

// In squares, so that a transposition uses each line of the cache for all that it holds.
template <int64_t kWidth>
void copy_in_squares(const StridedMatrix from, std::byte* to) {
  constexpr int64_t kSide = 64 / kWidth;
  const auto* const data = static_cast<const std::byte*>(from.data);
  // Rows whose distance is a power of two would evict each other, so a square goes through a buffer.
  std::array<std::byte, kSide * kSide * kWidth> square;
  for (int64_t top = 0; top < from.rows; top += kSide) {
    const int64_t rows = std::min(kSide, from.rows - top);
    for (int64_t left = 0; left < from.columns; left += kSide) {
      const int64_t columns = std::min(kSide, from.columns - left);
      for (int64_t j = 0; j < columns; ++j) {
        const std::byte* const column =
            data + (((top * from.row_stride) + ((left + j) * from.column_stride)) * kWidth);
        for (int64_t i = 0; i < rows; ++i)
          std::memcpy(&square[((i * kSide) + j) * kWidth], column + (i * from.row_stride * kWidth), kWidth);
      }
      for (int64_t i = 0; i < rows; ++i)
        std::memcpy(to + ((((top + i) * from.columns) + left) * kWidth), &square[i * kSide * kWidth],
                    columns * kWidth);
    }
  }
}

// Calls visit(offset, code) for each word, and returns the bits of all results. The inner loop has a fixed
// length, since only such loops are vectorized at this folder's level of optimization.
template <class Visit>
Code for_each_counted(Code first, size_t bytes, Visit visit) {
  constexpr size_t kWords = 1024;
  Code bits = 0;
  size_t at = 0;
  for (; at + (kWords * sizeof(Code)) <= bytes; at += kWords * sizeof(Code)) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kWords; ++i) bits |= visit(at + (i * sizeof(Code)), first++);
  }
  for (; at < bytes; at += sizeof(Code)) bits |= visit(at, first++);
  return bits;
}

}  // namespace

void copy_strided(const StridedMatrix& from, int64_t width, void* to) {
  auto* const dense = static_cast<std::byte*>(to);
  if (from.column_stride == 1) {
    for (int64_t row = 0; row < from.rows; ++row)
      std::memcpy(dense + (row * from.columns * width),
                  static_cast<const std::byte*>(from.data) + (row * from.row_stride * width),
                  from.columns * width);
    return;
  }
  constexpr std::array kByWidth{copy_in_squares<1>, copy_in_squares<2>, copy_in_squares<4>,
                                copy_in_squares<8>};
  kByWidth.at(std::countr_zero(static_cast<uint64_t>(width)))(from, dense);
}

void count_up(Code first, std::span<std::byte> words) {
  for_each_counted(first, words.size(), [data = words.data()](size_t at, Code code) {
    std::memcpy(data + at, &code, sizeof code);
    return Code{0};
  });
}

bool counts_up(Code first, std::span<const std::byte> words) {
  return for_each_counted(first, words.size(), [data = words.data()](size_t at, Code code) {
           Code word = 0;
           std::memcpy(&word, data + at, sizeof word);
           return word ^ code;
         }) == 0;
}

struct Tensor::Counting {
  std::once_flag is_made;
  std::vector<std::byte> bytes;
};

Tensor Tensor::counting(TensorSpec spec, Code first) {
  Tensor tensor;
  tensor.size_ = spec.size();
  tensor.width_ = sizeof(Code);
  tensor.spec_ = std::move(spec);
  tensor.first_ = first;
  tensor.counting_ = std::make_shared<Counting>();
  return tensor;
}

std::span<const std::byte> Tensor::counted_bytes() const {
  std::call_once(counting_->is_made, [this] {
    counting_->bytes.resize(static_cast<size_t>(size_) * sizeof(Code));
    count_up(first_, counting_->bytes);
  });
  return counting_->bytes;
}

void Tensor::stop_counting() {
  // A reader may still hold the bytes that it got before.
  counted_bytes();
  bytes_ = counting_.use_count() == 1 ? std::move(counting_->bytes) : counting_->bytes;
  counting_.reset();
}

std::string shape_text(const Shape& shape) {
  return join(texts_of(shape, [](int64_t extent) { return std::to_string(extent); }), "x");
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
      bytes_(platform::zeros(static_cast<size_t>(size_ * width_))) {}

Tensor::Tensor(TensorSpec spec, std::vector<std::byte> bytes)
    : spec_(std::move(spec)), size_(spec_.size()), width_(spec_.format->bytes()), bytes_(std::move(bytes)) {}

Tensor transposed(const Tensor& tensor) {
  const TensorSpec& old = tensor.spec();
  const int64_t rows = old.rows();
  const int64_t columns = old.columns();
  Shape shape = old.shape.size() < 2 ? Shape{1, columns} : old.shape;
  std::swap(shape[shape.size() - 2], shape.back());
  Tensor result({old.name, old.format, shape});
  const int64_t width = old.format->bytes();
  for (int64_t first = 0; first < tensor.size(); first += rows * columns)
    copy_strided({&tensor.bytes()[first * width], columns, rows, 1, columns}, width,
                 &result.bytes()[first * width]);
  return result;
}

std::vector<int64_t> integers_of(const Tensor& tensor) {
  std::vector<int64_t> values(static_cast<size_t>(tensor.size()));
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = integer_value(tensor.format(), tensor.code(i));
  return values;
}

}  // namespace fpconform
