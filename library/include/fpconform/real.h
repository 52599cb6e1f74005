#pragma once

// A number type for a reference that is a plain loop, generic in its number type. On Real, the loop finds
// both the exact outputs and how far a right kernel may be from them. Every function here also takes float
// and double. docs/own-kernel.md is the manual.

#include <cmath>
#include <compare>
#include <concepts>
#include <ranges>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "fpconform/real_steps.h"

namespace fpconform::generic {

template <class Number>
concept Plain = std::is_arithmetic_v<Number>;

namespace detail {

inline void check(const char* error) {
  if (error != nullptr) throw std::invalid_argument(error);
}

}  // namespace detail

// It never converts to a plain number, since that would drop its errors.
class Real {
 public:
  Real() = default;
  // Sums and products of integers are exact.
  template <Plain Number>
  Real(Number value) {
    fpconform_real_of(static_cast<double>(value), std::is_integral_v<Number> ? 1 : 0, &state_);
  }

  const fpconform_real* state() const { return &state_; }
  fpconform_real* state() { return &state_; }

  Real& operator+=(const Real& other) { return operate(FPCONFORM_REAL_ADD, other); }
  Real& operator-=(const Real& other) { return operate(FPCONFORM_REAL_SUBTRACT, other); }
  Real& operator*=(const Real& other) { return operate(FPCONFORM_REAL_MULTIPLY, other); }
  Real& operator/=(const Real& other) { return operate(FPCONFORM_REAL_DIVIDE, other); }

  friend Real operator+(const Real& a, const Real& b) { return {FPCONFORM_REAL_ADD, a, b}; }
  friend Real operator-(const Real& a, const Real& b) { return {FPCONFORM_REAL_SUBTRACT, a, b}; }
  friend Real operator*(const Real& a, const Real& b) { return {FPCONFORM_REAL_MULTIPLY, a, b}; }
  friend Real operator/(const Real& a, const Real& b) { return {FPCONFORM_REAL_DIVIDE, a, b}; }
  // These take no branch: each replay has its own maximum.
  friend Real max(const Real& a, const Real& b) { return {FPCONFORM_REAL_MAX, a, b}; }
  friend Real min(const Real& a, const Real& b) { return {FPCONFORM_REAL_MIN, a, b}; }

  // A comparison follows the exact values. If errors could turn it, the reference also runs the other way.
  friend std::partial_ordering operator<=>(const Real& a, const Real& b) {
    double order = 0;
    detail::check(fpconform_real_compare(&a.state_, &b.state_, &order));
    return order <=> 0.0;
  }
  friend bool operator==(const Real& a, const Real& b) { return std::is_eq(a <=> b); }

 private:
  Real(fpconform_real_operator operation, const Real& a, const Real& b) {
    detail::check(fpconform_real_operate(operation, &a.state_, &b.state_, &state_));
  }
  Real& operate(fpconform_real_operator operation, const Real& other) {
    detail::check(fpconform_real_operate(operation, &state_, &other.state_, &state_));
    return *this;
  }

  fpconform_real state_{};
};

namespace detail {

inline Real apply(const char* name, double (*function)(double, double), fpconform_real_errors errors,
                  const Real& a, const Real& b = {}) {
  Real result;
  check(fpconform_real_apply(name, function, errors, a.state(), b.state(), result.state()));
  return result;
}

template <std::floating_point Number>
Number rounded(fpconform_real_rounding rounding, Number value, const char* format) {
  auto wide = static_cast<double>(value);
  check(fpconform_round_plain(rounding, format, &wide));
  return static_cast<Number>(wide);
}

inline Real rounded(fpconform_real_rounding rounding, Real value, const char* format) {
  check(fpconform_real_round(rounding, format, value.state()));
  return value;
}

template <class Number, class Range>
std::vector<Number> vector_of(Range&& range) {
  std::vector<Number> numbers;
  if constexpr (std::ranges::sized_range<Range>) numbers.reserve(std::ranges::size(range));
  for (const auto& each : std::forward<Range>(range)) numbers.emplace_back(each);
  return numbers;
}

inline const fpconform_real* states_of(const std::vector<Real>& numbers) {
  static_assert(sizeof(Real) == sizeof(fpconform_real));
  return numbers.empty() ? nullptr : numbers.front().state();
}

}  // namespace detail

// Returns the value without its errors, to print it, or to use a whole number as an index.
inline double exact_value(const Real& x) {
  double value = 0;
  detail::check(fpconform_real_read(x.state(), &value));
  return value;
}
template <Plain Number>
double exact_value(Number x) {
  return static_cast<double>(x);
}

// Says that a kernel may round to "bf16" or "f16" here, or may not. A float or a double is rounded.
template <class Number>
Number may_round(const Number& x, const char* format) {
  return detail::rounded(FPCONFORM_REAL_MAY_ROUND, x, format);
}

// Returns the nearest value of a format such as "e4m3" or "i8". Ties go to even, and it saturates.
template <class Number>
Number cast(const Number& x, const char* format) {
  return detail::rounded(FPCONFORM_REAL_CAST, x, format);
}

// Returns the inner product of two ranges, as the matrix unit for operands of these formats computes it. A
// kernel may round an operand to its format if that has 16 bits. The caller casts to any narrower one.
template <class Number, std::ranges::input_range A, std::ranges::input_range B>
Number dot(A&& a, B&& b, const char* format_a = "f32", const char* format_b = nullptr) {
  if (format_b == nullptr) format_b = format_a;
  const std::vector<Number> left = detail::vector_of<Number>(std::forward<A>(a));
  const std::vector<Number> right = detail::vector_of<Number>(std::forward<B>(b));
  Number sum = 0;
  if constexpr (std::same_as<Number, Real>) {
    const fpconform_real_operand first{detail::states_of(left), std::ssize(left), format_a};
    const fpconform_real_operand second{detail::states_of(right), std::ssize(right), format_b};
    detail::check(fpconform_real_dot(&first, &second, sum.state()));
  } else {
    if (left.size() != right.size()) throw std::invalid_argument("the operands of dot differ in length");
    for (size_t k = 0; k < left.size(); ++k) sum += left[k] * right[k];
  }
  return sum;
}

// With `using namespace fpconform::generic`, each name below works for Real, float and double.
// NOLINTBEGIN(misc-unused-using-decls)
#define FPCONFORM_REAL_FUNCTION(name, errors)                                                      \
  using std::name;                                                                                 \
  inline Real name(const Real& x) {                                                                \
    return detail::apply(                                                                          \
        #name, [](double value, double) { return std::name(value); }, FPCONFORM_REAL_##errors, x); \
  }
FPCONFORM_REAL_FUNCTION(abs, EXACT)
FPCONFORM_REAL_FUNCTION(fabs, EXACT)
FPCONFORM_REAL_FUNCTION(round, WHOLE)
FPCONFORM_REAL_FUNCTION(rint, WHOLE)
FPCONFORM_REAL_FUNCTION(nearbyint, WHOLE)
FPCONFORM_REAL_FUNCTION(floor, WHOLE)
FPCONFORM_REAL_FUNCTION(ceil, WHOLE)
FPCONFORM_REAL_FUNCTION(trunc, WHOLE)
FPCONFORM_REAL_FUNCTION(sqrt, ROOT)
FPCONFORM_REAL_FUNCTION(exp, RELATIVE)
FPCONFORM_REAL_FUNCTION(exp2, RELATIVE)
FPCONFORM_REAL_FUNCTION(log, ABSOLUTE)
FPCONFORM_REAL_FUNCTION(log2, ABSOLUTE)
FPCONFORM_REAL_FUNCTION(log10, ABSOLUTE)
FPCONFORM_REAL_FUNCTION(sin, ABSOLUTE)
FPCONFORM_REAL_FUNCTION(cos, ABSOLUTE)
FPCONFORM_REAL_FUNCTION(erfc, ABSOLUTE)
FPCONFORM_REAL_FUNCTION(tanh, THROUGH_ZERO)
FPCONFORM_REAL_FUNCTION(erf, THROUGH_ZERO)
FPCONFORM_REAL_FUNCTION(expm1, THROUGH_ZERO)
FPCONFORM_REAL_FUNCTION(log1p, THROUGH_ZERO)
#undef FPCONFORM_REAL_FUNCTION

using std::fma;
using std::isfinite;
using std::isinf;
using std::isnan;
using std::pow;
// NOLINTEND(misc-unused-using-decls)

inline Real operator+(const Real& x) { return x; }
inline Real operator-(const Real& x) {
  return detail::apply("negate", [](double value, double) { return -value; }, FPCONFORM_REAL_EXACT, x);
}

inline bool isfinite(const Real& x) { return std::isfinite(exact_value(x)); }
inline bool isinf(const Real& x) { return std::isinf(exact_value(x)); }
inline bool isnan(const Real& x) { return std::isnan(exact_value(x)); }

inline Real fma(const Real& a, const Real& b, const Real& c) { return c + (a * b); }

inline Real pow(const Real& x, const Real& y) {
  return detail::apply(
      "pow", [](double base, double exponent) { return std::pow(base, exponent); }, FPCONFORM_REAL_RELATIVE,
      x, y);
}
template <Plain Number>
Real pow(const Real& x, Number y) {
  return static_cast<double>(y) == 2 ? x * x : pow(x, Real(y));
}

template <std::floating_point Number>
Number rsqrt(Number x) {
  return 1 / std::sqrt(x);
}
inline Real rsqrt(const Real& x) {
  return detail::apply(
      "rsqrt", [](double value, double) { return 1 / std::sqrt(value); }, FPCONFORM_REAL_ROOT, x);
}

template <std::floating_point Number>
Number sigmoid(Number x) {
  return 1 / (1 + std::exp(-x));
}
// Unlike its formula, this also allows the absolute error of a kernel that takes it from tanh.
inline Real sigmoid(const Real& x) {
  return detail::apply(
      "sigmoid", [](double value, double) { return sigmoid(value); }, FPCONFORM_REAL_ABSOLUTE, x);
}

// Unlike the standard's, these take numbers of different types, as Real's do.
template <Plain A, Plain B>
std::common_type_t<A, B> max(A a, B b) {
  return a < b ? b : a;
}
template <Plain A, Plain B>
std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}
template <Plain Number, Plain Low, Plain High>
Number clamp(Number x, Low low, High high) {
  return static_cast<Number>(min(max(x, low), high));
}
inline Real clamp(const Real& x, const Real& low, const Real& high) { return min(max(x, low), high); }

}  // namespace fpconform::generic
