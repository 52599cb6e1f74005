#include "framework/layout.h"

namespace fpconform {
namespace {

constexpr int64_t kTileRows = 128;
constexpr int64_t kTileColumns = 4;

// Where each element of a layout lies, in bits.
class Places {
 public:
  explicit Places(const TensorSpec& spec)
      : tiled_(spec.layout == Layout::tiled_128x4),
        rows_(spec.rows()),
        columns_(spec.columns()),
        width_(spec.layout == Layout::packed ? spec.format->bits() : 8 * spec.format->bytes()),
        row_bits_(round_up((tiled_ ? round_up(columns_, kTileColumns) : columns_) * width_, 8)),
        matrix_bits_((tiled_ ? round_up(rows_, kTileRows) : rows_) * row_bits_) {}

  int width() const { return width_; }
  int64_t matrix_bits() const { return matrix_bits_; }

  int64_t operator()(int64_t index) const {
    const int64_t row = index / columns_ % rows_;
    const int64_t column = index % columns_;
    const int64_t matrix = index / columns_ / rows_ * matrix_bits_;
    if (!tiled_) return matrix + (row * row_bits_) + (column * width_);
    // Within a tile, rows that are 32 apart are neighbours.
    const int64_t in_tile = (row % 32 * 16) + (row % kTileRows / 32 * kTileColumns) + (column % kTileColumns);
    return matrix + (row / kTileRows * kTileRows * row_bits_) +
           (((column / kTileColumns * kTileRows * kTileColumns) + in_tile) * width_);
  }

 private:
  bool tiled_;
  int64_t rows_;
  int64_t columns_;
  int width_;
  int64_t row_bits_;
  int64_t matrix_bits_;
};

// The bytes that hold the `width` bits from `place` on, as one word.
uint64_t word_at(std::span<const std::byte> bytes, int64_t place, int width) {
  uint64_t word = 0;
  std::memcpy(&word, &bytes[place / 8], static_cast<size_t>(ceil_div((place % 8) + width, 8)));
  return word;
}

void put_code(std::span<std::byte> bytes, int64_t place, int width, Code code) {
  const uint64_t mask = ((uint64_t{1} << width) - 1) << (place % 8);
  const uint64_t word = (word_at(bytes, place, width) & ~mask) | ((uint64_t{code} << (place % 8)) & mask);
  std::memcpy(&bytes[place / 8], &word, static_cast<size_t>(ceil_div((place % 8) + width, 8)));
}

}  // namespace

int64_t laid_out_bytes(const TensorSpec& spec) { return spec.matrices() * Places(spec).matrix_bits() / 8; }

std::vector<std::byte> laid_out(const Tensor& tensor, Code unused) {
  const Places places(tensor.spec());
  std::vector<std::byte> bytes(static_cast<size_t>(laid_out_bytes(tensor.spec())));
  for (int64_t place = 0; place + places.width() <= 8 * std::ssize(bytes); place += places.width())
    put_code(bytes, place, places.width(), unused);
  for (int64_t i = 0; i < tensor.size(); ++i) put_code(bytes, places(i), places.width(), tensor.code(i));
  return bytes;
}

Tensor from_layout(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const Places places(spec);
  Tensor tensor({spec.name, spec.format, spec.shape});
  const uint64_t mask = (uint64_t{1} << places.width()) - 1;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t place = places(i);
    tensor.set_code(i, static_cast<Code>((word_at(bytes, place, places.width()) >> (place % 8)) & mask));
  }
  return tensor;
}

}  // namespace fpconform
