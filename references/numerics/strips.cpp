#include "references/numerics/strips.h"

#include <algorithm>
#include <array>
#include <type_traits>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "references/numerics/strips.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fpconform::strips::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

enum class Term : uint8_t { product, distance };

// The sums of some rows and of one or two vectors of columns, which stay in registers.
template <class Number, Term kTerm, int64_t kRows>
class Tile {
 public:
  static HWY_INLINE void multiply_rows(const Product<Number>& product, int64_t top) {
    for (int64_t left = 0; left < product.columns; left += kColumns) multiply(product, top, left);
  }

 private:
  using Tag = hn::CappedTag<Number, kWidth>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kVectors = kLanes == kWidth ? 1 : 2;
  static constexpr int64_t kColumns = kVectors * kLanes;
  using Numbers = std::array<Number, kRows * kColumns>;

  static HWY_INLINE void multiply(const Product<Number>& product, int64_t top, int64_t left) {
    const Tag tag;
    // A row beyond the last repeats it, and is not stored.
    std::array<const Number*, kRows> rows;
    for (int64_t i = 0; i < kRows; ++i)
      rows[i] = product.a + (std::min(top + i, product.rows - 1) * product.stride);
    alignas(64) Numbers held;
    if constexpr (kTerm == Term::distance) {
      held.fill(0);
      for_each_sum(product, top, left, [&](int64_t place, int64_t at) HWY_ATTR {
        held[place] = static_cast<Number>(product.centres[at]);
      });
    }
    std::array<hn::Vec<Tag>, kRows * kVectors> sums;
#pragma GCC unroll 12
    for (int64_t i = 0; i < kRows * kVectors; ++i) sums[i] = hn::Zero(tag);
    const Number* b = product.b + (left / kWidth * kWidth * product.depth) + (left % kWidth);
    const int64_t step = product.step;
    for (int64_t k = 0, end = product.depth * step; k < end; k += step, b += kWidth) {
#pragma GCC unroll 12
      for (int64_t i = 0; i < kRows * kVectors; ++i) {
        auto value = hn::LoadU(tag, b + (i % kVectors * kLanes));
        if constexpr (kTerm == Term::distance)
          value = hn::Abs(hn::Sub(value, hn::Load(tag, &held[i * kLanes])));
        sums[i] = hn::MulAdd(hn::Set(tag, rows[i / kVectors][k]), value, sums[i]);
      }
    }
#pragma GCC unroll 12
    for (int64_t i = 0; i < kRows * kVectors; ++i) hn::Store(sums[i], tag, &held[i * kLanes]);
    double* const to = product.sums;
    if (product.adds) {
      for_each_sum(product, top, left, [&](int64_t place, int64_t at) HWY_ATTR { to[at] += held[place]; });
    } else {
      for_each_sum(product, top, left, [&](int64_t place, int64_t at) HWY_ATTR { to[at] = held[place]; });
    }
  }

  // Visits each sum's place in the tile and among all sums. A whole row has a loop of known length.
  template <class Visit>
  static HWY_INLINE void for_each_sum(const Product<Number>& product, int64_t top, int64_t left,
                                      Visit visit) {
    const int64_t columns = product.columns - left;
    for (int64_t i = 0; i < std::min(kRows, product.rows - top); ++i) {
      const int64_t first = ((top + i) * product.columns) + left;
      if (columns >= kColumns) {
#pragma GCC unroll 1
        for (int64_t j = 0; j < kColumns; ++j) visit((i * kColumns) + j, first + j);
      } else {
        for (int64_t j = 0; j < columns; ++j) visit((i * kColumns) + j, first + j);
      }
    }
  }
};

template <class Number>
HWY_INLINE void multiply_tiles(const Product<Number>& product) {
  int64_t top = 0;
  for (; product.centres != nullptr && top < product.rows; top += 4)
    Tile<Number, Term::distance, 4>::multiply_rows(product, top);
  // Two tiles of four rows waste nothing where two of six would.
  for (; product.rows - top > 4 && product.rows - top != 8; top += 6)
    Tile<Number, Term::product, 6>::multiply_rows(product, top);
  for (; top < product.rows; top += 4) Tile<Number, Term::product, 4>::multiply_rows(product, top);
}

void multiply_floats(const Product<float> product) { multiply_tiles(product); }
void multiply_doubles(const Product<double> product) { multiply_tiles(product); }

}  // namespace
}  // namespace fpconform::strips::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform::strips {

HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);

void multiply(const Product<float>& product) { HWY_DYNAMIC_DISPATCH(multiply_floats)(product); }
void multiply(const Product<double>& product) { HWY_DYNAMIC_DISPATCH(multiply_doubles)(product); }

}  // namespace fpconform::strips
#endif
