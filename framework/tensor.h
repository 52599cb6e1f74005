#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "framework/format.h"

namespace fpconform {

using Shape = std::vector<int64_t>;

// "16x16x128"
std::string shape_text(const Shape& shape);

// The coordinates of a row-major index.
Shape coordinates(const Shape& shape, int64_t index);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// Unused elements that the kernel finds after each row and after each matrix of a batch.
struct Padding {
  int64_t row = 0;
  int64_t matrix = 0;
};

// How a tensor lies in a kernel's memory or in a user's file. framework/layout.h converts, and
// docs/operations.md describes each one.
enum class Layout : uint8_t {
  dense,  // row-major, with a byte for each code that is narrower
  packed,
  packed_high_first,
  transposed,
  heads_first,
  tiled_128x4,
  tiled_128x4_dirty,
  packed_ue8m0,
  shuffled_32x8,
  gptq,
  gptq_v2,
  awq,
  gptq_zeros,
  gptq_v2_zeros,
};
template <>
inline constexpr auto kNames<Layout> =
    std::array{"dense",         "packed",       "packed-high-first", "transposed",
               "heads-first",   "tiled-128x4",  "tiled-128x4-dirty", "packed-ue8m0",
               "shuffled-32x8", "gptq",         "gptq-v2",           "awq",
               "gptq-zeros",    "gptq-v2-zeros"};

struct TensorSpec {
  std::string name;
  const Format* format = &kF32;
  Shape shape;
  Padding padding;  // only a dense layout has any
  Layout layout = Layout::dense;
  Shape group_ends;  // rows after which a tiled layout starts a new tile

  // Any tensor is a batch of matrices; a vector is one row.
  int64_t size() const;
  int64_t columns() const { return shape.back(); }
  int64_t rows() const { return shape.size() < 2 ? 1 : shape[shape.size() - 2]; }
  int64_t matrices() const { return size() / (rows() * columns()); }
};

// Dense, row-major codes. Padding and other layouts exist only in the copy that is staged for a kernel.
class Tensor {
 public:
  // All codes start as 0.
  explicit Tensor(TensorSpec spec);
  // It takes over as many bytes as the spec needs.
  Tensor(TensorSpec spec, std::vector<std::byte> bytes);
  // Its codes have 32 bits, and count up from `first` without wrapping. It gets bytes only when they are
  // asked for, so that a sweep needs no memory but the kernel's.
  static Tensor counting(TensorSpec spec, Code first);
  // Returns the first code, if the tensor was made by `counting` and cannot have changed since.
  std::optional<Code> counts_from() const { return counting_ ? std::optional(first_) : std::nullopt; }

  const TensorSpec& spec() const { return spec_; }
  const Format& format() const { return *spec_.format; }
  int64_t size() const { return size_; }
  // To one of the same size.
  void set_shape(Shape shape) { spec_.shape = std::move(shape); }
  void set_padding(Padding padding) { spec_.padding = padding; }
  void set_layout(Layout layout, Shape group_ends = {}) {
    spec_.layout = layout;
    spec_.group_ends = std::move(group_ends);
  }

  std::span<std::byte> bytes() {
    if (counting_) stop_counting();
    return bytes_;
  }
  std::span<const std::byte> bytes() const { return counting_ ? counted_bytes() : bytes_; }

  Code code(int64_t index) const {
    if (width_ == 1) return load<uint8_t>(index);
    if (width_ == 2) return load<uint16_t>(index);
    return counting_ ? first_ + static_cast<Code>(index) : load<uint32_t>(index);
  }
  double value(int64_t index) const { return decode(format(), code(index)); }

  void set_code(int64_t index, Code code) {
    if (width_ == 1) {
      store(index, static_cast<uint8_t>(code));
    } else if (width_ == 2) {
      store(index, static_cast<uint16_t>(code));
    } else {
      if (counting_) stop_counting();
      store(index, code);
    }
  }

 private:
  struct Counting;

  Tensor() = default;
  std::span<const std::byte> counted_bytes() const;
  void stop_counting();

  template <class Word>
  Word load(int64_t index) const {
    Word word;
    std::memcpy(&word, &bytes_[static_cast<size_t>(index) * sizeof word], sizeof word);
    return word;
  }
  template <class Word>
  void store(int64_t index, Word word) {
    std::memcpy(&bytes_[static_cast<size_t>(index) * sizeof word], &word, sizeof word);
  }

  TensorSpec spec_;
  int64_t size_ = 0;
  int width_ = 0;
  Code first_ = 0;
  std::vector<std::byte> bytes_;
  std::shared_ptr<Counting> counting_;
};

// Writes consecutive codes of 32 bits.
void count_up(Code first, std::span<std::byte> words);
// Returns true if the words are what count_up would write.
bool counts_up(Code first, std::span<const std::byte> words);

// A matrix in memory. The strides are in elements.
struct StridedMatrix {
  const void* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};
// Into dense rows. An element has 1, 2, 4 or 8 bytes.
void copy_strided(const StridedMatrix& from, int64_t width, void* to);

// With its last two axes exchanged.
Tensor transposed(const Tensor& tensor);

// The values of a tensor of integers.
std::vector<int64_t> integers_of(const Tensor& tensor);

}  // namespace fpconform
