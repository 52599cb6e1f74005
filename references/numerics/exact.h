#pragma once

#include <boost/multiprecision/cpp_int.hpp>

#include "references/numerics/rounding.h"

namespace fpconform {

// The definitions compute in this type: an integer of any size times a power of two. Sums and products lose
// nothing. There is one zero.
class Exact {
 public:
  using Integer =
      boost::multiprecision::number<boost::multiprecision::cpp_int_backend<>, boost::multiprecision::et_off>;

  Exact() = default;
  Exact(Integer significand, int exponent) : significand_(std::move(significand)), exponent_(exponent) {}
  explicit Exact(double finite);

  int sign() const { return significand_.sign(); }
  Exact operator-() const { return {-significand_, exponent_}; }
  Exact abs() const { return sign() < 0 ? -*this : *this; }
  // Returns about 53 bits of the value, for display and for statistics.
  double approximate() const;

  friend Exact operator+(const Exact& left, const Exact& right);
  friend Exact operator-(const Exact& left, const Exact& right) { return left + -right; }
  friend Exact operator*(const Exact& left, const Exact& right);
  // The result is negative, zero or positive as `left` is less, equal or greater.
  friend int compare(const Exact& left, const Exact& right) { return (left - right).sign(); }

 private:
  Integer significand_;
  int exponent_ = 0;
};

// The definition of rounding: find the two neighbours by comparing, then choose one. Every overflow is
// reported as max_code() + 1.
Rounded round_unbounded(const Exact& value, const Format& format, Rounding rounding);

}  // namespace fpconform
