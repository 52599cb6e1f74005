#include "references/numerics/gemm.h"

#include <algorithm>
#include <array>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "references/numerics/gemm.cpp"
#include <hwy/foreach_target.h>

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fpconform::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A strip of A stays in the first cache while a block of B passes by from the second.
constexpr int64_t kStripRows = 6;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 128;

template <class Number>
class Product {
 public:
  Product(const Factor<Number>& a, const Factor<Number>& b, Number* sums) : a_(a), b_(b), sums_(sums) {}

  void add(int64_t depth) {
    thread_local const auto packed = hwy::AllocateAligned<Number>(kBlockDepth * kBlockColumns);
    for (int64_t left = 0; left < b_.rows; left += kBlockColumns) {
      const int64_t columns = std::min(kBlockColumns, b_.rows - left);
      for (int64_t first = 0; first < depth; first += kBlockDepth) {
        const int64_t count = std::min(kBlockDepth, depth - first);
        pack(left, columns, first, count, packed.get());
        for (int64_t top = 0; top < a_.rows; top += kStripRows) {
          for (int64_t column = 0; column < columns; column += kWidth)
            add_tile(top, left + column, first, count, packed.get() + (column * count));
        }
      }
    }
  }

 private:
  using Tag = hn::ScalableTag<Number>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kWidth = 2 * kLanes;

  // Panels of kWidth rows of B, with K outermost. The last one repeats its last row.
  void pack(int64_t left, int64_t columns, int64_t first, int64_t count, Number* to) const {
    for (int64_t panel = 0; panel < columns; panel += kWidth, to += kWidth * count) {
      for (int64_t lane = 0; lane < kWidth; ++lane) {
        const Number* const from =
            b_.data + ((left + std::min(panel + lane, columns - 1)) * b_.stride) + first;
        for (int64_t k = 0; k < count; ++k) to[(k * kWidth) + lane] = from[k];
      }
    }
  }

  void add_tile(int64_t top, int64_t left, int64_t first, int64_t count, const Number* panel) const {
    const Tag tag;
    std::array<const Number*, kStripRows> rows;
    std::array<hn::Vec<Tag>, 2 * kStripRows> tile;
    for (int64_t row = 0; row < kStripRows; ++row) {
      rows[row] = a_.data + (std::min(top + row, a_.rows - 1) * a_.stride) + first;
      tile[2 * row] = tile[(2 * row) + 1] = hn::Zero(tag);
    }
    for (int64_t k = 0; k < count; ++k, panel += kWidth) {
      const auto low = hn::Load(tag, panel);
      const auto high = hn::Load(tag, panel + kLanes);
#pragma GCC unroll 6
      for (int64_t row = 0; row < kStripRows; ++row) {
        const auto element = hn::Set(tag, rows[row][k]);
        tile[2 * row] = hn::MulAdd(element, low, tile[2 * row]);
        tile[(2 * row) + 1] = hn::MulAdd(element, high, tile[(2 * row) + 1]);
      }
    }
    std::array<Number, kStripRows * kWidth> spilled;
#pragma GCC unroll 12
    for (int64_t i = 0; i < 2 * kStripRows; ++i) hn::StoreU(tile[i], tag, &spilled[i * kLanes]);
    const int64_t columns = std::min(kWidth, b_.rows - left);
    for (int64_t row = 0; row < std::min(kStripRows, a_.rows - top); ++row) {
      Number* const to = sums_ + ((top + row) * b_.rows) + left;
      for (int64_t column = 0; column < columns; ++column) to[column] += spilled[(row * kWidth) + column];
    }
  }

  const Factor<Number>& a_;
  const Factor<Number>& b_;
  Number* sums_;
};

void add_doubles(const Factor<double>& a, const Factor<double>& b, int64_t depth, double* sums) {
  Product(a, b, sums).add(depth);
}

void add_floats(const Factor<float>& a, const Factor<float>& b, int64_t depth, float* sums) {
  Product(a, b, sums).add(depth);
}

}  // namespace
}  // namespace fpconform::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform {

HWY_EXPORT(add_doubles);
HWY_EXPORT(add_floats);

void add_product(const Factor<double>& a, const Factor<double>& b, int64_t depth, double* sums) {
  HWY_DYNAMIC_DISPATCH(add_doubles)(a, b, depth, sums);
}

void add_product(const Factor<float>& a, const Factor<float>& b, int64_t depth, float* sums) {
  HWY_DYNAMIC_DISPATCH(add_floats)(a, b, depth, sums);
}

}  // namespace fpconform
#endif
