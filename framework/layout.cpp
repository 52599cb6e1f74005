#include "framework/layout.h"

namespace fpconform {
namespace {

constexpr int64_t kTileRows = 128;
constexpr int64_t kTileColumns = 4;

bool is_tiled(Layout layout) { return layout == Layout::tiled_128x4 || layout == Layout::tiled_128x4_dirty; }
bool is_packed(Layout layout) { return layout == Layout::packed || layout == Layout::packed_high_first; }
// GPTQ's and AWQ's come last.
bool is_in_words(Layout layout) { return layout >= Layout::gptq; }

// Where each element of a layout lies.
class Places {
 public:
  explicit Places(const TensorSpec& spec)
      : spec_(spec),
        rows_(spec.rows()),
        columns_(spec.columns()),
        width_(is_packed(spec.layout) || is_in_words(spec.layout) ? spec.format->bits()
                                                                  : 8 * spec.format->bytes()),
        per_word_(32 / width_) {
    int64_t next = 0;
    auto end = spec.group_ends.begin();
    for (int64_t row = 0; is_tiled(spec.layout) && row < rows_; ++row) {
      for (; end != spec.group_ends.end() && *end <= row; ++end) next = round_up(next, kTileRows);
      tiled_rows_.push_back(next++);
    }
    storage_ = {spec.name, storage_format(), storage_shape()};
    matrix_bits_ = storage_.size() / spec.matrices() * 8 * storage_.format->bytes();
  }

  const TensorSpec& storage() const { return storage_; }
  int width() const { return width_; }

  // Visits the index of each element, and its place in bits.
  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t matrix = 0, index = 0, matrices = spec_.matrices(); matrix < matrices; ++matrix) {
      for (int64_t row = 0; row < rows_; ++row) {
        for (int64_t column = 0; column < columns_; ++column) visit(index++, place_of(matrix, row, column));
      }
    }
  }

  // What is stored less the code. Words hold unsigned numbers, and the first GPTQ stores a zero point less 1.
  Code stored_excess() const {
    if (!is_in_words(spec_.layout)) return 0;
    return spec_.format->sign_mask() - (spec_.layout == Layout::gptq_zeros ? 1 : 0);
  }

 private:
  const Format* storage_format() const {
    if (is_packed(spec_.layout)) return &kU8;
    return is_in_words(spec_.layout) || spec_.layout == Layout::packed_ue8m0 ? &kI32 : spec_.format;
  }

  Shape storage_shape() const {
    Shape shape(spec_.shape.begin(), spec_.shape.end() - std::min<int64_t>(std::ssize(spec_.shape), 2));
    const auto ending_in = [&](std::initializer_list<int64_t> last) {
      shape.insert(shape.end(), last);
      return shape;
    };
    switch (spec_.layout) {
      case Layout::dense: break;
      case Layout::packed:
      case Layout::packed_high_first: return ending_in({rows_, ceil_div(columns_ * width_, 8)});
      case Layout::transposed: return ending_in({columns_, rows_});
      case Layout::heads_first: return {spec_.shape[0], rows_, spec_.shape[1], columns_};
      case Layout::tiled_128x4:
      case Layout::tiled_128x4_dirty:
        return ending_in({round_up(tiled_rows_.back() + 1, kTileRows) * round_up(columns_, kTileColumns)});
      case Layout::packed_ue8m0: return ending_in({ceil_div(columns_, 4), round_up(rows_, 4)});
      case Layout::shuffled_32x8: return ending_in({round_up(rows_, 256), round_up(columns_, 8)});
      case Layout::gptq:
      case Layout::gptq_v2: return ending_in({ceil_div(columns_, per_word_), rows_});
      case Layout::awq:
      case Layout::gptq_zeros:
      case Layout::gptq_v2_zeros: return ending_in({columns_, ceil_div(rows_, per_word_)});
    }
    return spec_.shape;
  }

  int64_t place_of(int64_t matrix, int64_t row, int64_t column) const {
    if (spec_.layout == Layout::heads_first) {
      const int64_t slots = spec_.shape[1];
      return ((((((matrix / slots * rows_) + row) * slots) + (matrix % slots)) * columns_) + column) * width_;
    }
    if (spec_.layout == Layout::packed)
      return (matrix * matrix_bits_) + (row * storage_.columns() * 8) + (column * width_);
    return (matrix * matrix_bits_) + (position_of(row, column) * width_);
  }

  // Within one matrix, in elements.
  int64_t position_of(int64_t row, int64_t column) const {
    const int64_t across = storage_.columns();
    switch (spec_.layout) {
      case Layout::packed_high_first: return (row * across * 2) + (column ^ 1);
      case Layout::transposed: return (column * rows_) + row;
      case Layout::tiled_128x4:
      case Layout::tiled_128x4_dirty: {
        const int64_t line = tiled_rows_[row];
        const int64_t tile = (line / kTileRows * ceil_div(columns_, kTileColumns)) + (column / kTileColumns);
        // Within a tile, rows that are 32 apart are neighbours.
        return (tile * kTileRows * kTileColumns) + (line % 32 * 16) + (line % kTileRows / 32 * kTileColumns) +
               (column % kTileColumns);
      }
      case Layout::shuffled_32x8:
        return (row / 32 * 32 * across) + (column / 8 * 256) + (column % 4 * 64) + (row % 16 * 4) +
               (column % 8 / 4 * 2) + (row % 32 / 16);
      case Layout::packed_ue8m0:
      case Layout::gptq:
      case Layout::gptq_v2: return (((column / per_word_ * across) + row) * per_word_) + (column % per_word_);
      // The even ones of a word come first.
      case Layout::awq: return (((column * across) + (row / 8)) * 8) + (row % 8 / 2) + (row % 2 * 4);
      case Layout::gptq_zeros:
      case Layout::gptq_v2_zeros: return (column * across * per_word_) + row;
      default: return (row * columns_) + column;
    }
  }

  const TensorSpec& spec_;
  int64_t rows_;
  int64_t columns_;
  int width_;
  int64_t per_word_;
  Shape tiled_rows_;
  TensorSpec storage_;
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

bool suits(Layout layout, const TensorSpec& spec) {
  const Format& format = *spec.format;
  if (layout == Layout::packed) return format.bits() < 8;
  if (layout == Layout::packed_high_first) return format.bits() == 4;
  if (layout == Layout::heads_first) return spec.shape.size() == 4;
  if (layout == Layout::packed_ue8m0 || layout == Layout::shuffled_32x8) return format.bits() == 8;
  if (is_in_words(layout)) return format.is_integer() && format.bits() <= (layout == Layout::awq ? 4 : 8);
  return true;
}

CompanionLayouts companions_of(Layout weights) {
  if (weights == Layout::gptq) return {Layout::transposed, Layout::gptq_zeros};
  if (weights == Layout::gptq_v2) return {Layout::transposed, Layout::gptq_v2_zeros};
  return weights == Layout::awq ? CompanionLayouts{Layout::transposed, Layout::awq} : CompanionLayouts{};
}

TensorSpec storage_of(const TensorSpec& spec) { return Places(spec).storage(); }

int64_t laid_out_bytes(const TensorSpec& spec) {
  const TensorSpec storage = storage_of(spec);
  return storage.size() * storage.format->bytes();
}

Code storage_filled_with(const TensorSpec& spec, Code code) {
  const Places places(spec);
  Code word = 0;
  for (int at = 0; at + places.width() <= 8 * places.storage().format->bytes(); at += places.width())
    word |= code << at;
  return word;
}

Tensor laid_out(const Tensor& tensor, Code unspecified) {
  const TensorSpec& spec = tensor.spec();
  const Places places(spec);
  Tensor storage(places.storage());
  const Code filled = spec.layout == Layout::tiled_128x4 ? 0 : storage_filled_with(spec, unspecified);
  for (int64_t i = 0; i < storage.size(); ++i) {
    // The words of DeepGEMM end in zeros, but nothing is said of the rows that it adds.
    const bool is_zero = spec.layout == Layout::packed_ue8m0 && i % storage.spec().columns() < spec.rows();
    storage.set_code(i, is_zero ? 0 : filled);
  }
  places.for_each([&](int64_t index, int64_t place) {
    put_code(storage.bytes(), place, places.width(), tensor.code(index) + places.stored_excess());
  });
  return storage;
}

Tensor from_layout(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const Places places(spec);
  Tensor tensor({spec.name, spec.format, spec.shape});
  const uint64_t mask = (uint64_t{1} << places.width()) - 1;
  places.for_each([&](int64_t index, int64_t place) {
    const uint64_t stored = word_at(bytes, place, places.width()) >> (place % 8);
    tensor.set_code(index, static_cast<Code>((stored - places.stored_excess()) & mask));
  });
  return tensor;
}

std::optional<Tensor> unwrapped_gptq_zeros(const Tensor& zeros) {
  const Format& format = zeros.format();
  Tensor unwrapped({zeros.spec().name, &kI32, zeros.spec().shape});
  bool differs = false;
  for (int64_t i = 0; i < zeros.size(); ++i) {
    const bool is_least = zeros.code(i) == format.sign_mask();
    const int64_t value = integer_value(format, zeros.code(i)) + (is_least ? int64_t{1} << format.bits() : 0);
    unwrapped.set_code(i, static_cast<Code>(value));
    differs = differs || is_least;
  }
  return differs ? std::optional(std::move(unwrapped)) : std::nullopt;
}

std::optional<int64_t> first_dirty_padding(const TensorSpec& spec, const Tensor& storage) {
  if (spec.layout != Layout::tiled_128x4) return std::nullopt;
  const Places places(spec);
  Tensor padding = storage;
  places.for_each([&](int64_t, int64_t place) { padding.set_code(place / places.width(), 0); });
  for (int64_t i = 0; i < padding.size(); ++i) {
    if (padding.code(i) != 0) return i;
  }
  return std::nullopt;
}

}  // namespace fpconform
