#include "references/numerics/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "references/numerics/vectors.h"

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
constexpr int64_t kBlockDepth = 128;
constexpr int64_t kBlockColumns = 128;

class Product {
 public:
  Product(const Factor& a, const Factor& b, double* sums) : a_(a), b_(b), sums_(sums) {}

  void add(int64_t depth) {
    thread_local const auto packed = hwy::AllocateAligned<double>(kBlockDepth * kBlockColumns);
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
  using Tag = hn::ScalableTag<double>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  // A tile fills the registers, of which a processor with the widest vectors has twice as many.
  static constexpr int64_t kVectors = kLanes == 8 ? 4 : 2;
  static constexpr int64_t kWidth = kVectors * kLanes;

  // Packs B into panels of kWidth rows, with K outermost. The last panel is filled up with its last row.
  void pack(int64_t left, int64_t columns, int64_t first, int64_t count, double* to) const {
    for (int64_t panel = 0; panel < columns; panel += kWidth, to += kWidth * count) {
      const double* const corner = b_.data + ((left + panel) * b_.stride) + (first * b_.step);
      const bool is_ready = b_.stride == 1 && panel + kWidth <= columns;
      for (int64_t k = 0; is_ready && k < count; ++k)
        std::copy_n(corner + (k * b_.step), kWidth, to + (k * kWidth));
      for (int64_t lane = 0; !is_ready && lane < kWidth; ++lane) {
        const double* const from = corner + (std::min(lane, columns - 1 - panel) * b_.stride);
        for (int64_t k = 0; k < count; ++k) to[(k * kWidth) + lane] = from[k * b_.step];
      }
    }
  }

  void add_tile(int64_t top, int64_t left, int64_t first, int64_t count, const double* panel) const {
    const Tag tag;
    std::array<const double*, kStripRows> rows;
    for (int64_t row = 0; row < kStripRows; ++row)
      rows[row] = a_.data + (std::min(top + row, a_.rows - 1) * a_.stride) + (first * a_.step);
    std::array<hn::Vec<Tag>, kVectors * kStripRows> tile;
#pragma GCC unroll 24
    for (int64_t i = 0; i < kVectors * kStripRows; ++i) tile[i] = hn::Zero(tag);
    const int64_t step = a_.step;
    for (int64_t k = 0; k < count; ++k, panel += kWidth) {
#pragma GCC unroll 24
      for (int64_t i = 0; i < kVectors * kStripRows; ++i)
        tile[i] = hn::MulAdd(hn::Set(tag, rows[i / kVectors][k * step]),
                             hn::Load(tag, panel + (i % kVectors * kLanes)), tile[i]);
    }
    if (top + kStripRows <= a_.rows && left + kWidth <= b_.rows) {
      const int64_t stride = b_.rows;
      double* const corner = sums_ + (top * stride) + left;
#pragma GCC unroll 24
      for (int64_t i = 0; i < kVectors * kStripRows; ++i) {
        double* const to = corner + (i / kVectors * stride) + (i % kVectors * kLanes);
        hn::StoreU(hn::Add(hn::LoadU(tag, to), tile[i]), tag, to);
      }
      return;
    }
    std::array<double, kStripRows * kWidth> spilled;
#pragma GCC unroll 24
    for (int64_t i = 0; i < kVectors * kStripRows; ++i) hn::StoreU(tile[i], tag, &spilled[i * kLanes]);
    const int64_t columns = std::min(kWidth, b_.rows - left);
    for (int64_t row = 0; row < std::min(kStripRows, a_.rows - top); ++row) {
      double* const to = sums_ + ((top + row) * b_.rows) + left;
      for (int64_t column = 0; column < columns; ++column) to[column] += spilled[(row * kWidth) + column];
    }
  }

  const Factor& a_;
  const Factor& b_;
  double* sums_;
};

void add_doubles(const Factor& a, const Factor& b, int64_t depth, double* sums) {
  Product(a, b, sums).add(depth);
}

double dot_in_lanes(const double* a, const float* b, const float* scales, int64_t count) {
  const hn::CappedTag<double, 4> tag;
  const hn::Rebind<float, decltype(tag)> floats;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(tag));
  std::array sums{hn::Zero(tag), hn::Zero(tag), hn::Zero(tag), hn::Zero(tag)};
  for (int64_t k = 0; k < count;) {
#pragma GCC unroll 4
    for (auto& sum : sums) {
      const auto scaled = hn::Mul(hn::LoadU(floats, b + k), hn::LoadU(floats, scales + k));
      sum = hn::MulAdd(hn::LoadU(tag, a + k), hn::PromoteTo(tag, scaled), sum);
      k += kLanes;
    }
  }
  return hn::GetLane(hn::SumOfLanes(tag, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
}

// Four lanes are used on every processor, so that the sums have the same bits on all of them.
void sum_groups_in_lanes(const double* a, const double* b, int64_t count, int64_t group, GroupSums* groups) {
  constexpr int64_t kLanes = 4;
  const hn::CappedTag<double, kLanes> tag;
  constexpr auto kAtOnce = static_cast<int64_t>(hn::MaxLanes(tag));
  for (int64_t first = 0; first < count; first += group, ++groups) {
    const int64_t end = std::min(first + group, count);
    const int64_t rest = end - ((end - first) % kLanes);
    std::array<std::array<double, kLanes>, 3> lanes;
    for (int64_t lane = 0; lane < kLanes; lane += kAtOnce) {
      auto sum = hn::Zero(tag);
      auto weight = sum;
      auto largest = sum;
      for (int64_t k = first + lane; k < rest; k += kLanes) {
        const auto product = hn::Mul(hn::LoadU(tag, a + k), hn::LoadU(tag, b + k));
        const auto size = hn::Abs(product);
        sum = hn::Add(sum, product);
        weight = hn::Add(weight, size);
        largest = hn::IfThenElse(hn::Gt(size, largest), size, largest);
      }
      hn::StoreU(sum, tag, &lanes[0][lane]);
      hn::StoreU(weight, tag, &lanes[1][lane]);
      hn::StoreU(largest, tag, &lanes[2][lane]);
    }
    GroupSums all;
    const auto add = [&all](double sum, double weight, double largest) {
      all = {all.sum + sum, all.weight + weight, std::max(all.largest, largest)};
    };
    for (int64_t lane = 0; lane < kLanes; ++lane) add(lanes[0][lane], lanes[1][lane], lanes[2][lane]);
    for (int64_t k = rest; k < end; ++k) add(a[k] * b[k], std::fabs(a[k] * b[k]), std::fabs(a[k] * b[k]));
    *groups = all;
  }
}

}  // namespace
}  // namespace fpconform::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform {

HWY_EXPORT(add_doubles);
HWY_EXPORT(dot_in_lanes);
HWY_EXPORT(sum_groups_in_lanes);

std::vector<GroupSums> sum_groups(const double* a, const double* b, int64_t count, int64_t group) {
  std::vector<GroupSums> groups(static_cast<size_t>((count + group - 1) / group));
  HWY_DYNAMIC_DISPATCH(sum_groups_in_lanes)(a, b, count, group, groups.data());
  return groups;
}

double scaled_dot(const double* a, const float* b, const float* scales, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(dot_in_lanes)(a, b, scales, count);
}

void add_product(const Factor& a, const Factor& b, int64_t depth, double* sums) {
  // A few rows would fill little of a tile.
  constexpr int64_t kFewRows = 3;
  if (b.rows <= kFewRows && a.step == 1 && b.step == 1) {
    return vectorized([=] {
      for (int64_t at = 0; at < a.rows * b.rows; ++at) {
        const double* const left = a.data + (at / b.rows * a.stride);
        const double* const right = b.data + (at % b.rows * b.stride);
        sums[at] += sum_in_lanes(depth, [=](int64_t k) { return left[k] * right[k]; });
      }
    });
  }
  if (a.rows <= kFewRows && b.stride == 1) {
    return vectorized([=] {
      for (int64_t at = 0; at < depth * a.rows; ++at) {
        const auto [k, i] = std::pair(at / a.rows, at % a.rows);
        const double factor = a.data[(i * a.stride) + (k * a.step)];
        for (int64_t j = 0; j < b.rows; ++j) sums[(i * b.rows) + j] += factor * b.data[(k * b.step) + j];
      }
    });
  }
  HWY_DYNAMIC_DISPATCH(add_doubles)(a, b, depth, sums);
}

}  // namespace fpconform
#endif
