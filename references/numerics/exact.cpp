#include "references/numerics/exact.h"

#include <cmath>

namespace fpconform {

Exact::Exact(double finite) {
  if (finite == 0) return;
  const double fraction = std::frexp(finite, &exponent_);
  const auto significand = static_cast<int64_t>(std::ldexp(fraction, 53));
  const int zeros = std::countr_zero(static_cast<uint64_t>(significand));
  significand_ = significand / (int64_t{1} << zeros);
  exponent_ += zeros - 53;
}

double Exact::approximate() const {
  if (sign() == 0) return 0;
  const Integer magnitude = boost::multiprecision::abs(significand_);
  const int dropped = std::max(static_cast<int>(boost::multiprecision::msb(magnitude)) - 62, 0);
  return sign() *
         std::ldexp(static_cast<double>((magnitude >> dropped).convert_to<int64_t>()), exponent_ + dropped);
}

Exact operator+(const Exact& left, const Exact& right) {
  if (left.sign() == 0) return right;
  if (right.sign() == 0) return left;
  const int exponent = std::min(left.exponent_, right.exponent_);
  const auto aligned = [&](const Exact& value) {
    return value.significand_ * (Exact::Integer(1) << (value.exponent_ - exponent));
  };
  return {aligned(left) + aligned(right), exponent};
}

Exact operator*(const Exact& left, const Exact& right) {
  return {left.significand_ * right.significand_, left.exponent_ + right.exponent_};
}

Rounded round_unbounded(const Exact& value, const Format& format, Rounding rounding) {
  const bool negative = value.sign() < 0;
  const Exact magnitude = value.abs();
  const auto at = [&](int64_t code) { return Exact(magnitude_value(format, code)); };

  int64_t lower = 0;
  int64_t upper = int64_t{format.max_code()} + 1;
  if (compare(magnitude, at(lower)) <= 0) return {negative, lower};
  if (compare(magnitude, at(upper)) >= 0) return {negative, upper};
  while (upper - lower > 1) {
    const int64_t middle = (lower + upper) / 2;
    (compare(at(middle), magnitude) <= 0 ? lower : upper) = middle;
  }
  if (compare(magnitude, at(lower)) == 0) return {negative, lower};
  const int past_midpoint = compare(magnitude - at(lower), at(upper) - magnitude);
  return {negative, rounds_away(rounding, negative, lower % 2 != 0, past_midpoint) ? upper : lower};
}

}  // namespace fpconform
