#pragma once

// The terms of a step, which all units form alike. Each has at most 48 significant bits, so float64 holds it.

#include <algorithm>
#include <cmath>

#include "references/numerics/rounding.h"
#include "references/units/unit.h"

namespace fpconform {

inline constexpr int kNoExponent = -900;

inline int stored_exponent(double value, const Format& format) {
  return std::max(leading_bit(value), format.min_exponent());
}

// A product's exponent is that of its factors as they are stored, and is not normalized. Zero has none.
struct StepTerm {
  double value;
  int exponent;
};

inline constexpr StepTerm kNoTerm{0, kNoExponent};

// Forms the products of two operands, position by position.
class Products {
 public:
  Products(const Accumulator& unit, const UnitOperand& a, const UnitOperand& b)
      : a_(a),
        b_(b),
        least_a_(least_exponent_of(unit, *a.format)),
        least_b_(least_exponent_of(unit, *b.format)),
        flushed_below_a_(unit.flushes_inputs() ? power_of_two(a.format->min_exponent()) : 0),
        flushed_below_b_(unit.flushes_inputs() ? power_of_two(b.format->min_exponent()) : 0) {}

  size_t size() const { return a_.elements.size(); }
  bool has_nan_factor(size_t k) const { return std::isnan(a_.elements[k]) || std::isnan(b_.elements[k]); }
  double scale(size_t k) const { return a_.scales.empty() ? 1 : a_.scales[k] * b_.scales[k]; }
  // Returns the sum of the two scales' stored exponents.
  int exponent_of_scales(size_t k) const {
    if (a_.scales.empty()) return 0;
    return stored_exponent(a_.scales[k], *a_.scale_format) + stored_exponent(b_.scales[k], *b_.scale_format);
  }

  double unscaled(size_t k) const {
    const auto flushed = [](double value, double limit) {
      return std::fabs(value) < limit ? value * 0 : value;
    };
    return flushed(a_.elements[k], flushed_below_a_) * flushed(b_.elements[k], flushed_below_b_);
  }

  StepTerm operator[](size_t k) const {
    const double value = unscaled(k) * scale(k);
    if (value == 0) return {value, kNoExponent};
    return {value, std::max(leading_bit(a_.elements[k]), least_a_) +
                       std::max(leading_bit(b_.elements[k]), least_b_) + exponent_of_scales(k)};
  }

 private:
  static int least_exponent_of(const Accumulator& unit, const Format& format) {
    return (unit.design.is_16_bit && format.bits() <= 8 ? kF16 : format).min_exponent();
  }

  const UnitOperand& a_;
  const UnitOperand& b_;
  int least_a_;
  int least_b_;
  double flushed_below_a_;
  double flushed_below_b_;
};

}  // namespace fpconform
