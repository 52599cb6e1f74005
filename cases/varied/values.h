#pragma once

// The edits of a tensor's values, and what each must keep of the example.

#include <span>

#include "cases/random.h"
#include "cases/varied/varied_case.h"

namespace fpconform::varied {

// PyTorch's float64 is no Format, so a tensor's type is known by these numbers alone.
struct FloatLimits {
  double largest;
  double least_normal;
  double epsilon;
};

// What the example shows of the values that a tensor may hold.
struct Traits {
  // `values` is not empty.
  static Traits of(std::span<const double> values, const FloatLimits& limits);

  int within_range(int exponent) const { return std::max(least_exponent, std::min(exponent, most_exponent)); }
  bool may_be_zero() const { return sign == 0 || has_zeros; }
  // A kernel may need such a tensor cleared, whether or not the reference reads it.
  bool is_all_zeros() const { return is_constant && has_zeros; }

  FloatLimits limits;
  int sign = 0;  // It is 0 if both occur.
  bool has_zeros = false;
  bool is_mask = false;
  bool is_powers_of_two = false;
  bool is_whole = false;
  bool is_constant = false;
  double largest = 1;
  // The values fit their type when they are scaled by 2 to the power of these.
  int least_exponent = 0;
  int most_exponent = 0;
};

// A tensor's values in row-major order. A vector is one column, since its elements more often belong to rows
// than form one.
struct Matrix {
  std::span<double> values;
  int64_t columns;
};

bool is_value_edit(std::string_view name);

// Changes the values as far as that keeps the traits. Infinities and NaN stay where they were. `partner` has
// the values of another tensor, which some edits copy if they are as many.
void edit_values(const Edit& edit, const Traits& traits, Matrix matrix, std::span<const double> partner,
                 Random random);

}  // namespace fpconform::varied
