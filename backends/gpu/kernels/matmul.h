#pragma once

// The tile loop around any matrix instruction. Its steps are those of the bit-exact model in
// docs/declarations.md. A Unit says:
//   kRows, kColumns, kDepth       the instruction's shape
//   kWordsA, kWordsB, kSums       one lane's share; a word holds the codes of four K positions, a byte each
//   word_of_a, word_of_b, sum_at  where each of those lies in the tile
//   multiply                      the instruction
//   kScaleBlock                   the K positions under one scale, or 0 if it takes no scales
// and, if it takes scales, kScaleBytes of them in each lane from the places scale_of_a and scale_of_b.

#include "backends/gpu/kernels/elements.h"

namespace fpconform::gpu::FPCONFORM_ISA {

using PackedScales = unsigned long long;

// What one lane gives a scaled instruction of one operand.
template <int kWords>
struct ScaledOperand {
  Type type;
  Array<Word, kWords> words;
  PackedScales scales;
};

// The scaled instructions take the types as constants. This calls Unit::issue<A, B> with those of `a` and
// `b`.
template <class Unit, int kPair = 0, class A, class B, class Sums>
FPCONFORM_DEVICE Sums issue_by_types(const A& a, const B& b, const Sums& c) {
  constexpr Array<Type, 5> kTypes{{Type::fp8, Type::bf8, Type::e2m3, Type::e3m2, Type::e2m1}};
  constexpr Type kA = kTypes.elements[kPair / 5];
  constexpr Type kB = kTypes.elements[kPair % 5];
  if constexpr (kPair < 24) {
    if (a.type != kA || b.type != kB) return issue_by_types<Unit, kPair + 1>(a, b, c);
  }
  return Unit::template issue<kA, kB>(a, b, c);
}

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
    const int one = scales.values.type == Type::ue4m3 ? 0x38 : 127;
    const int row = first_row + place.row;
    const auto* scale_row = static_cast<const unsigned char*>(scales.values.data) +
                            offset_in(scales.values, item, least(row, rows - 1), 0);
    PackedScales packed = 0;
    for (int i = 0; i < Unit::kScaleBytes; ++i) {
      const int k = first_k + place.column + (i * Unit::kScaleBlock);
      const int byte = row < rows && k < end_k ? scale_row[k / Unit::kScaleBlock] : one;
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
    const int tile = p.first_group + group_index();
    a_ = {p.a, p.scale_a, tile / across / down, tile / across % down * Unit::kRows, p.m};
    b_ = {p.b, p.scale_b, a_.item, tile % across * Unit::kColumns, p.n};
  }

  FPCONFORM_DEVICE void run() const {
    const bool has_scales = p_.scale_a.values.data != nullptr || p_.scale_b.values.data != nullptr;
    // Where nothing multiplies the sum afterwards, c goes in as the instruction's own addend.
    const bool starts_from_c = p_.alpha == nullptr && (Unit::kScaleBlock != 0 || !has_scales);
    Sums start = starts_from_c ? load_c() : Sums{};
    const int group = Unit::kScaleBlock == 0 ? p_.group : p_.k;
    Sums total{};
    for (int first = 0; first < p_.k; first += group) {
      const int end = first + least(group, p_.k - first);
      Sums sums{};
      for (int k = first; k < end; k += p_.chain) {
        const Sums partial = chain(k, k + least(p_.chain, end - k), start);
        start = {};
#pragma unroll
        for (int i = 0; i < Unit::kSums; ++i) sums[i] += partial[i];
      }
#pragma unroll
      for (int i = 0; i < Unit::kSums; ++i) {
        const Place place = Unit::sum_at(lane_, i);
        // One scale after the other, since their product could overflow.
        total[i] += Unit::kScaleBlock == 0
                        ? sums[i] * a_.scale(place.row, first) * b_.scale(place.column, first)
                        : sums[i];
      }
    }
    store(total, starts_from_c ? Sums{} : load_c());
  }

 private:
  FPCONFORM_DEVICE Sums chain(int first_k, int end_k, Sums sums) const {
    for (int k = first_k; k < end_k; k += Unit::kDepth) {
      ScaledOperand<Unit::kWordsA> a{p_.a.type};
      ScaledOperand<Unit::kWordsB> b{p_.b.type};
#pragma unroll
      for (int i = 0; i < Unit::kWordsA; ++i)
        a.words[i] = a_.word(Unit::word_of_a(lane_, i, a.type), k, end_k);
#pragma unroll
      for (int i = 0; i < Unit::kWordsB; ++i)
        b.words[i] = b_.word(Unit::word_of_b(lane_, i, b.type), k, end_k);
      if constexpr (Unit::kScaleBlock != 0) {
        a.scales = a_.scale_bytes<Unit>(Unit::scale_of_a(lane_), k, end_k);
        b.scales = b_.scale_bytes<Unit>(Unit::scale_of_b(lane_), k, end_k);
        sums = Unit::multiply(a, b, sums);
      } else {
        sums = Unit::multiply(a.words, b.words, sums);
      }
    }
    return sums;
  }

  FPCONFORM_DEVICE Place output_at(int sum) const {
    const Place place = Unit::sum_at(lane_, sum);
    return {a_.first_row + place.row, b_.first_row + place.column};
  }
  FPCONFORM_DEVICE bool is_inside(Place output) const { return output.row < p_.m && output.column < p_.n; }

  FPCONFORM_DEVICE Sums load_c() const {
    Sums c{};
#pragma unroll
    for (int i = 0; i < Unit::kSums; ++i) {
      const Place output = output_at(i);
      if (p_.c.data != nullptr && is_inside(output))
        c[i] = load_value(p_.c, a_.item, output.row, output.column);
    }
    return c;
  }

  FPCONFORM_DEVICE float with_epilogue(float sum, float c, Place output) const {
    if (!is_inside(output)) return 0;
    float value = __builtin_fmaf(sum, p_.alpha == nullptr ? 1 : *p_.alpha, c);
    if (p_.bias.data != nullptr) value += load_value(p_.bias, 0, 0, output.column);
    if (p_.scale_out != nullptr) value *= *p_.scale_out;
    return value;
  }

  FPCONFORM_DEVICE void store(const Sums& sums, const Sums& c) const {
#pragma unroll
    for (int first = 0; first < Unit::kSums; first += kQuad) {
      Values values{};
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        values[i] = with_epilogue(sums[first + i], c[first + i], output_at(first + i));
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

// NOLINTBEGIN(bugprone-macro-parentheses): Unit is the name of a type or of a template.
#define FPCONFORM_SCALED_MATMUL_KERNEL(name, Unit) \
  FPCONFORM_KERNEL(name, MatmulArguments) { Tile<Unit>(p).run(); }
// These define NAME_fp8_fp8 and its three siblings. Unit takes the two operand types.
#define FPCONFORM_MATMUL_KERNEL(name, Unit, a, b) \
  FPCONFORM_KERNEL(name##_##a##_##b, MatmulArguments) { Tile<Unit<Type::a, Type::b>>(p).run(); }
#define FPCONFORM_MATMUL_KERNELS(name, Unit)    \
  FPCONFORM_MATMUL_KERNEL(name, Unit, fp8, fp8) \
  FPCONFORM_MATMUL_KERNEL(name, Unit, fp8, bf8) \
  FPCONFORM_MATMUL_KERNEL(name, Unit, bf8, fp8) \
  FPCONFORM_MATMUL_KERNEL(name, Unit, bf8, bf8)
// NOLINTEND(bugprone-macro-parentheses)
