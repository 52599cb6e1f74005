#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "framework/accumulator.h"

namespace fpconform {

// Adds float64 values without error, by Shewchuk's method: the sum is held as parts whose bits do not
// overlap, from the least to the greatest. Most sums have one part.
class LosslessSum {
 public:
  void add(double value) {
    size_t kept = 0;
    for (size_t i = 0; i < count_; ++i) {
      const auto [sum, error] = two_sum(value, parts_[i]);
      if (error != 0) parts_[kept++] = error;
      value = sum;
    }
    parts_[kept] = value;
    count_ = kept + 1;
  }

  // Returns the sum rounded to odd, from which a rounding to 51 bits or fewer is that of the exact sum.
  double to_odd() const {
    double total = 0;
    for (size_t i = count_; i-- > 0;) {
      const auto [sum, error] = two_sum(total, parts_[i]);
      if (error != 0) {
        // The parts that are left are too small to change the error's sign.
        const uint64_t truncated = std::bit_cast<uint64_t>(sum) - ((error < 0) == (sum < 0) ? 0 : 1);
        return std::bit_cast<double>(truncated | 1);
      }
      total = sum;
    }
    return total;
  }

 private:
  static std::array<double, 2> two_sum(double left, double right) {
    const double sum = left + right;
    const double of_right = sum - left;
    return {sum, (left - (sum - of_right)) + (right - of_right)};
  }

  // Each addition makes at most one more part. There is room for a step's products, c and a bias.
  std::array<double, kMostTermsOfStep + 2> parts_;
  size_t count_ = 0;
};

}  // namespace fpconform
