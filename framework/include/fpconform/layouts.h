#pragma once

// One batch item of a tensor, copied into the layouts that kernels usually want. Padding is zero.

#include <cstring>
#include <vector>

#include "fpconform/kernel.h"

namespace fpconform::backend {
namespace detail {

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// place_of(row, column) gives each element's index among `size`.
template <class PlaceOf>
std::vector<std::byte> rearranged(const TensorView& tensor, int64_t item, int64_t size, PlaceOf place_of) {
  const auto width = static_cast<size_t>(tensor.element_bytes());
  std::vector<std::byte> bytes(static_cast<size_t>(size) * width);
  for (int64_t row = 0; row < tensor.matrix_rows(); ++row) {
    for (int64_t column = 0; column < tensor.columns(); ++column) {
      std::memcpy(&bytes[static_cast<size_t>(place_of(row, column)) * width],
                  tensor.at((item * tensor.matrix_rows()) + row, column), width);
    }
  }
  return bytes;
}

}  // namespace detail

// Rows padded to a multiple of elements. For E8M0 scales, 4 gives the 32-bit words that scaled matrix
// instructions take.
inline std::vector<std::byte> row_major(const TensorView& tensor, int64_t item = 0, int64_t multiple = 1) {
  const int64_t stride = detail::round_up(tensor.columns(), multiple);
  return detail::rearranged(tensor, item, tensor.matrix_rows() * stride,
                            [&](int64_t row, int64_t column) { return (row * stride) + column; });
}

// Transposed: b as [K,N], or scales that are contiguous along M or N.
inline std::vector<std::byte> column_major(const TensorView& tensor, int64_t item = 0, int64_t multiple = 1) {
  const int64_t stride = detail::round_up(tensor.matrix_rows(), multiple);
  return detail::rearranged(tensor, item, tensor.columns() * stride,
                            [&](int64_t row, int64_t column) { return (column * stride) + row; });
}

// Tiles of 128 rows by 4 blocks, K fastest, as cuBLASLt and CUTLASS take MX and NVFP4 scales.
inline std::vector<std::byte> tiled_scales(const TensorView& scales, int64_t item = 0) {
  const int64_t tiles_across = detail::round_up(scales.columns(), 4) / 4;
  return detail::rearranged(scales, item, detail::round_up(scales.matrix_rows(), 128) * tiles_across * 4,
                            [&](int64_t row, int64_t block) {
                              const int64_t tile = (row / 128 * tiles_across) + (block / 4);
                              return (tile * 512) + (row % 32 * 16) + (row % 128 / 32 * 4) + (block % 4);
                            });
}

// Codes of 4 to 7 bits without gaps, the first in the lowest bits. Each row starts a new byte.
inline std::vector<std::byte> packed_codes(const TensorView& tensor, int64_t item = 0) {
  const int bits = tensor.element_bits();
  if (bits >= 8)
    throw std::invalid_argument("packed_codes takes codes of 4 to 7 bits, not " +
                                std::string(tensor.format()));
  std::vector<std::byte> bytes;
  for (int64_t row = 0; row < tensor.matrix_rows(); ++row) {
    unsigned pending = 0;
    int count = 0;
    for (int64_t column = 0; column < tensor.columns(); ++column) {
      pending |= std::to_integer<unsigned>(*tensor.at((item * tensor.matrix_rows()) + row, column)) << count;
      for (count += bits; count >= 8; count -= 8, pending >>= 8)
        bytes.push_back(static_cast<std::byte>(pending & 0xFF));
    }
    if (count > 0) bytes.push_back(static_cast<std::byte>(pending));
  }
  return bytes;
}

}  // namespace fpconform::backend
