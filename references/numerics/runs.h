#pragma once

// The scalar numerics again, in forms without branches, for runs of elements in vectorized loops.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>

#include "framework/tensor.h"

namespace fpconform {

// Rows count on through the batch. Those of a large tensor are visited on all cores.
void for_each_row(const TensorSpec& spec, const std::function<void(int64_t row)>& visit);

// What Tensor::value gives. F32 holds it, but for large integers.
void decode_run(const Tensor& tensor, int64_t first, int64_t count, float* values);

// For each of some columns of a row, the value of its group. That of the row's first lies at `first_group`.
void decode_groups(const Tensor& groups, int64_t first_group, int64_t group_size, int64_t first,
                   int64_t count, float* values);

// What rounded_code gives for nearest-even without saturation.
void encode_run(const double* values, int64_t count, Tensor& tensor, int64_t first);
// round_to of each.
void round_run(double* values, int64_t count, const Format& format);

// Of a finite number that is not zero.
inline int32_t lowest_bit_of_float(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t field = (bits >> 23) & 0xFF;
  const int32_t significand = bits | (1 << 23);
  const auto last = static_cast<float>(significand & -significand);
  return (std::bit_cast<int32_t>(last) >> 23) + (field > 1 ? field : 1) - (2 * 127) - 23;
}

// The value of the lowest set bit. That of zero is infinite.
inline double lowest_bit_value(double value) {
  const double size = std::fabs(value);
  const auto bits = std::bit_cast<uint64_t>(size);
  // Below a power of two, that leaves at most half.
  const auto without = std::bit_cast<double>(bits & (bits - 1));
  const double grain = without + without > size ? size - without : size;
  return size == 0 ? kInfinity : grain;
}

// Within 2^-50, exact at 0, and 0 below -708. The argument is at most 708.
inline double exp_in_lanes(double x) {
  // Adding it leaves a whole number in the low bits.
  constexpr double kRounder = 0x1.8p52;
  const double shifted = (x * std::numbers::log2e) + kRounder;
  const double binades = shifted - kRounder;
  // log 2 in two parts, of which the first has so few bits that its product is exact.
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  const double rest = (x - (binades * 0x1.62e42ffp-1)) + (binades * 0x1.718432a1b0e26p-35);
  constexpr auto kTaylor = [] {
    std::array<double, 13> factors{1};
    for (size_t n = 1; n < factors.size(); ++n) factors[n] = factors[n - 1] / static_cast<double>(n);
    return factors;
  }();
  double series = kTaylor.back();
#pragma GCC unroll 12
  for (size_t n = kTaylor.size() - 1; n > 0; --n) series = (series * rest) + kTaylor[n - 1];
  const double value = series * std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52);
  return x < -708 ? 0 : value;
}

// The values of a format that has a zero, as if it had no largest exponent.
class Spacing {
 public:
  explicit Spacing(const Format& format)
      : least_normal_(power_of_two(format.min_exponent())),
        last_place_(power_of_two(-format.fraction_bits)) {}

  // From a magnitude to the next value away from zero, and to that toward it.
  double outward(double value) const {
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & (uint64_t{0x7FF} << 52));
    return (binade > least_normal_ ? binade : least_normal_) * last_place_;
  }
  double inward(double value) const { return outward(value * (1 - 0x1p-40)); }

  // Ties go to even, a zero loses its sign, and an infinity becomes NaN.
  double nearest(double value) const {
    // Its last place is that of the format, so the addition rounds.
    const double addend = outward(value) * 0x1.8p52;
    return (value + addend) - addend;
  }

 private:
  double least_normal_;
  double last_place_;
};

}  // namespace fpconform
