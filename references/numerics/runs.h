#pragma once

// The fast paths work on runs of neighbouring elements, in vectorized loops. This file has the scalar
// numerics of Tensor and rounding.h in forms without branches, and tests hold each to its scalar form.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>

#include "framework/tensor.h"

namespace fpconform {

// Visits every row, counting on through the batch. A large tensor's rows are visited on all cores.
void for_each_row(const TensorSpec& spec, const std::function<void(int64_t row)>& visit);

// Writes Tensor::value of each element. F32 holds every value exactly, except for large integers.
void decode_run(const Tensor& tensor, int64_t first, int64_t count, float* values);

// Writes the value of its group for each of some columns of a row. The row's groups begin at `first_group`.
void decode_groups(const Tensor& groups, int64_t first_group, int64_t group_size, int64_t first,
                   int64_t count, float* values);

// Stores rounded_code of each value, for nearest-even without saturation.
void encode_run(const double* values, int64_t count, Tensor& tensor, int64_t first);
// Replaces each value by what round_to returns for it.
void round_run(double* values, int64_t count, const Format& format);

// kNoBit stands for the lowest bit of zero. The exponents of real ones lie within ±300, so the sum of two is
// below kNonzeroLimit just if neither is kNoBit.
inline constexpr int16_t kNoBit = 8000;
inline constexpr int16_t kNonzeroLimit = 4000;

struct ProductCount {
  int64_t nonzero;
  int lowest_bit;  // every product is a multiple of 2^lowest_bit
};

// Describes the products of two rows, given the exponent of each element's lowest bit.
ProductCount count_products(const int16_t* a, const int16_t* b, int64_t depth);

// Returns the exponent of the lowest set bit of a finite number that is not zero.
inline int32_t lowest_bit_of_float(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t field = (bits >> 23) & 0xFF;
  const int32_t significand = bits | (1 << 23);
  const auto last = static_cast<float>(significand & -significand);
  return (std::bit_cast<int32_t>(last) >> 23) + (field > 1 ? field : 1) - (2 * 127) - 23;
}

// Returns the value of the lowest set bit, or infinity for zero.
inline double lowest_bit_value(double value) {
  const double size = std::fabs(value);
  const auto bits = std::bit_cast<uint64_t>(size);
  // Clearing the lowest bit of a power of two changes its exponent, and so leaves at most half of it.
  const auto without = std::bit_cast<double>(bits & (bits - 1));
  const double grain = without + without > size ? size - without : size;
  return size == 0 ? kInfinity : grain;
}

// Returns e^x to within 2^-50 of itself, exactly 1 at 0, and 0 below -708. The argument is at most 708.
inline double exp_in_lanes(double x) {
  // Adding it leaves a whole number in the low bits.
  constexpr double kRounder = 0x1.8p52;
  const double shifted = (x * std::numbers::log2e) + kRounder;
  const double binades = shifted - kRounder;
  // ln 2 comes in two parts, of which the first has so few bits that its product is exact.
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  const double rest = (x - (binades * 0x1.62e42ffp-1)) + (binades * 0x1.718432a1b0e26p-35);
  constexpr auto kTaylor = [] {
    std::array<double, 13> factors{1};
    for (size_t n = 1; n < factors.size(); ++n) factors[n] = factors[n - 1] / static_cast<double>(n);
    return factors;
  }();
  // Estrin's scheme has shorter chains than Horner's, each of whose steps waits for the one before.
  const double square = rest * rest;
  const double fourth = square * square;
  const auto two_from = [&](size_t n) { return kTaylor[n] + (kTaylor[n + 1] * rest); };
  const double last = two_from(10) + (kTaylor[12] * square);
  const double middle = two_from(6) + (two_from(8) * square);
  const double tail =
      (two_from(2) + (two_from(4) * square)) + ((middle * fourth) + (last * (fourth * fourth)));
  const double series = 1 + (rest + (tail * square));
  const double value = series * std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52);
  return x < -708 ? 0 : value;
}

// Gives the gaps between the values of a format that has a zero, as if it had no largest exponent.
class Spacing {
 public:
  explicit Spacing(const Format& format)
      : least_normal_(power_of_two(format.min_exponent())),
        last_place_(power_of_two(-format.fraction_bits)) {}

  // These return the gap from a magnitude to the next value away from zero, and to the next toward zero.
  double outward(double value) const {
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & (uint64_t{0x7FF} << 52));
    return (binade > least_normal_ ? binade : least_normal_) * last_place_;
  }
  double inward(double value) const { return outward(value * (1 - 0x1p-40)); }

  // Ties go to even, a zero loses its sign, and an infinity becomes NaN.
  double nearest(double value) const {
    // The addend's last place is that of the format, so the addition rounds.
    const double addend = outward(value) * 0x1.8p52;
    return (value + addend) - addend;
  }

 private:
  double least_normal_;
  double last_place_;
};

}  // namespace fpconform
