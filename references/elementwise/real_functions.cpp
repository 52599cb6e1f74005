#include "references/elementwise/real_functions.h"

#include <boost/math/constants/constants.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/multiprecision/cpp_bin_float.hpp>

namespace fpconform {
namespace {

using Real = boost::multiprecision::cpp_bin_float_50;

Real clamped(const Real& value, int limit) { return std::clamp(value, Real(-limit), Real(limit)); }

Real exponential(const Real& x) { return exp(clamped(x, 300)); }

// 1 / (1 + e^-x), which equals (1 + tanh(x / 2)) / 2 but does not cancel.
Real logistic(const Real& x) { return 1 / (1 + exponential(-x)); }

Real evaluate(Function function, const Real& a, const Real& b, const Real& c) {
  namespace constants = boost::math::constants;
  switch (function) {
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return a / b;
    case Function::sqrt: return sqrt(a);
    case Function::rsqrt: return 1 / sqrt(a);
    case Function::fma: return (a * b) + c;
    case Function::min: return std::min(a, b);
    case Function::max: return std::max(a, b);
    case Function::neg: return -a;
    case Function::abs: return abs(a);
    case Function::relu: return std::max(a, Real(0));
    case Function::exp: return exponential(a);
    case Function::tanh: return tanh(clamped(a, 300));
    case Function::silu: return a * logistic(a);
    case Function::gelu_erf: return a * boost::math::erfc(clamped(-a / sqrt(Real(2)), 18)) / 2;
    case Function::gelu_tanh:
      return a * logistic(2 * sqrt(2 / constants::pi<Real>()) * (a + (Real(44715) / 1000000 * a * a * a)));
  }
  return 0;
}

}  // namespace

Exact real_value(Function function, const Operands& operands) {
  int exponent = 0;
  Real rest = frexp(evaluate(function, operands[0], operands[1], operands[2]), &exponent);
  // Peel the significand off in float64 pieces.
  Exact significand;
  while (rest != 0) {
    const auto piece = rest.convert_to<double>();
    significand = significand + Exact(piece);
    rest -= piece;
  }
  return significand * Exact(1, exponent);
}

}  // namespace fpconform
