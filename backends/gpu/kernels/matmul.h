#pragma once

// The tile loop around any matrix instruction. A Unit says:
//   kRows, kColumns, kDepth       the instruction's shape
//   kWordsA, kWordsB, kSums       one lane's registers
//   word_of_a, word_of_b, sum_at  where each register lies in the tile; a word holds four K positions
//   multiply                      the instruction
//   kScaleBlock                   the K positions under one E8M0 scale, or 0 if it takes no scales
// and, if it takes scales, kScaleBytes of them in each lane from the places scale_of_a and scale_of_b.

#include "backends/gpu/kernels/elements.h"

namespace fpconform::gpu::FPCONFORM_ISA {

using PackedScales = unsigned long long;

// Narrow units move their running sum to f32 this often.
constexpr int kChainLength = 128;

// The rows of one operand that a tile covers. Whatever lies outside the problem reads as zero, under a
// scale of 1.
struct Panel {
  Matrix elements;
  Scales scales;
  int item;
  int first_row;
  int rows;

  FPCONFORM_DEVICE Word word(Place place, int first_k, int end_k) const {
    const int row = first_row + place.row;
    const int k = first_k + place.column;
    if (row >= rows || k >= end_k) return 0;
    const auto* bytes = static_cast<const unsigned char*>(elements.data) + offset_in(elements, item, row, k);
    Word packed = 0;
    if (end_k - k >= 4) {
      __builtin_memcpy(&packed, bytes, 4);
      return packed;
    }
    if (end_k - k > 2) packed = Word{bytes[2]} << 16;
    if (end_k - k > 1) packed |= Word{bytes[1]} << 8;
    return packed | bytes[0];
  }

  FPCONFORM_DEVICE float scale(int row_in_tile, int k) const {
    const int row = first_row + row_in_tile;
    if (scales.values.data == nullptr || row >= rows) return 1;
    return load_value(scales.values, item, row / scales.block_rows, k / scales.block_columns);
  }

  template <class Unit>
  FPCONFORM_DEVICE PackedScales scale_bytes(Place place, int first_k, int end_k) const {
    constexpr int kOne = 127;
    const int row = first_row + place.row;
    const auto* scale_row = static_cast<const unsigned char*>(scales.values.data) +
                            offset_in(scales.values, item, least(row, rows - 1), 0);
    PackedScales packed = 0;
    for (int i = 0; i < Unit::kScaleBytes; ++i) {
      const int k = first_k + place.column + (i * Unit::kScaleBlock);
      const int byte = row < rows && k < end_k ? scale_row[k / Unit::kScaleBlock] : kOne;
      packed |= static_cast<PackedScales>(byte) << (8 * i);
    }
    return packed;
  }
};

template <class Unit>
class Tile {
 public:
  using Sums = Array<float, Unit::kSums>;

  FPCONFORM_DEVICE explicit Tile(const MatmulArguments& p) : p_(p), lane_(thread_index()) {
    const int across = (p.n + Unit::kColumns - 1) / Unit::kColumns;
    const int down = (p.m + Unit::kRows - 1) / Unit::kRows;
    const int item = group_index() / across / down;
    a_ = {p.a, p.scale_a, item, group_index() / across % down * Unit::kRows, p.m};
    b_ = {p.b, p.scale_b, item, group_index() % across * Unit::kColumns, p.n};
  }

  FPCONFORM_DEVICE void run() const {
    if constexpr (Unit::kScaleBlock != 0) {
      store(chain(0, p_.k));
    } else {
      store(scaled_in_software());
    }
  }

 private:
  FPCONFORM_DEVICE Sums chain(int first_k, int end_k) const {
    Sums sums{};
    for (int k = first_k; k < end_k; k += Unit::kDepth) {
      Array<Word, Unit::kWordsA> a{};
      Array<Word, Unit::kWordsB> b{};
#pragma unroll
      for (int i = 0; i < Unit::kWordsA; ++i) a[i] = a_.word(Unit::word_of_a(lane_, i), k, end_k);
#pragma unroll
      for (int i = 0; i < Unit::kWordsB; ++i) b[i] = b_.word(Unit::word_of_b(lane_, i), k, end_k);
      if constexpr (Unit::kScaleBlock != 0) {
        sums = Unit::multiply(a, b, sums, a_.scale_bytes<Unit>(Unit::scale_of_a(lane_), k, end_k),
                              b_.scale_bytes<Unit>(Unit::scale_of_b(lane_), k, end_k));
      } else {
        sums = Unit::multiply(a, b, sums);
      }
    }
    return sums;
  }

  FPCONFORM_DEVICE Sums scaled_in_software() const {
    Sums total{};
    for (int k = 0; k < p_.k;) {
      const int length = least(least(p_.k - k, kChainLength), p_.group - (k % p_.group));
      const Sums sums = chain(k, k + length);
#pragma unroll
      for (int i = 0; i < Unit::kSums; ++i) {
        const Place place = Unit::sum_at(lane_, i);
        total[i] += sums[i] * a_.scale(place.row, k) * b_.scale(place.column, k);
      }
      k += length;
    }
    return total;
  }

  FPCONFORM_DEVICE Place output_at(int sum) const {
    const Place place = Unit::sum_at(lane_, sum);
    return {a_.first_row + place.row, b_.first_row + place.column};
  }
  FPCONFORM_DEVICE bool is_inside(Place output) const { return output.row < p_.m && output.column < p_.n; }

  FPCONFORM_DEVICE float with_epilogue(float value, Place output) const {
    if (!is_inside(output)) return 0;
    if (p_.alpha != nullptr) value *= *p_.alpha;
    if (p_.c.data != nullptr) value += load_value(p_.c, a_.item, output.row, output.column);
    if (p_.bias.data != nullptr) value += load_value(p_.bias, 0, 0, output.column);
    if (p_.scale_out != nullptr) value *= *p_.scale_out;
    return value;
  }

  FPCONFORM_DEVICE void store(const Sums& sums) const {
#pragma unroll
    for (int first = 0; first < Unit::kSums; first += kQuad) {
      Values values{};
#pragma unroll
      for (int i = 0; i < kQuad; ++i) values[i] = with_epilogue(sums[first + i], output_at(first + i));
      const Codes codes = narrow(p_.narrowing, values);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const Place output = output_at(first + i);
        if (is_inside(output))
          store_code(p_.out, offset_in(p_.out, a_.item, output.row, output.column), codes[i]);
      }
    }
  }

  const MatmulArguments& p_;
  int lane_;
  Panel a_;
  Panel b_;
};

}  // namespace fpconform::gpu::FPCONFORM_ISA

// Defines NAME_fp8_fp8 and its three siblings. Unit takes the two operand types.
// NOLINTBEGIN(bugprone-macro-parentheses): Unit is the name of a template.
#define FPCONFORM_MATMUL_KERNEL(name, Unit, a, b) \
  FPCONFORM_KERNEL(name##_##a##_##b, MatmulArguments) { Tile<Unit<Type::a, Type::b>>(p).run(); }
#define FPCONFORM_MATMUL_KERNELS(name, Unit)    \
  FPCONFORM_MATMUL_KERNEL(name, Unit, fp8, fp8) \
  FPCONFORM_MATMUL_KERNEL(name, Unit, fp8, bf8) \
  FPCONFORM_MATMUL_KERNEL(name, Unit, bf8, fp8) \
  FPCONFORM_MATMUL_KERNEL(name, Unit, bf8, bf8)
// NOLINTEND(bugprone-macro-parentheses)
