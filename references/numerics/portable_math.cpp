#include "references/numerics/portable_math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "framework/format.h"

namespace fpconform::portable {
namespace {

// The first part has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42fep-1;  // NOLINT(modernize-use-std-numbers)
constexpr double kLn2Low = 0x1.f473de6af278fp-30;

// Sums Taylor's series, for magnitudes up to ln(2) / 2.
double expm1_near_zero(double x) {
  static constexpr auto kInverseFactorials = [] {
    std::array<double, 14> terms{1};
    double factorial = 1;
    for (size_t n = 1; n < terms.size(); ++n) terms[n] = 1 / (factorial *= static_cast<double>(n));
    return terms;
  }();
  double tail = 0;
  for (size_t n = kInverseFactorials.size() - 1; n > 1; --n) tail = (tail * x) + kInverseFactorials[n];
  return x + (x * x * tail);
}

// e^x = 2^exponent * (1 + excess)
struct Power {
  int exponent;
  double excess;

  // The power is applied in two steps, so that only a subnormal result is rounded, and once.
  double value() const {
    return (1 + excess) * power_of_two(exponent / 2) * power_of_two(exponent - (exponent / 2));
  }
};

int nearest_whole(double x) { return static_cast<int>(x + (x < 0 ? -0.5 : 0.5)); }

Power power_of_e(double x) {
  const double bounded = std::clamp(x, -800.0, 800.0);
  const int exponent = nearest_whole(bounded * std::numbers::log2e);
  return {exponent, expm1_near_zero((bounded - (exponent * kLn2High)) - (exponent * kLn2Low))};
}

}  // namespace

double exp(double x) { return std::isnan(x) ? x : power_of_e(x).value(); }

double exp2(double x) {
  if (std::isnan(x)) return x;
  const double bounded = std::clamp(x, -1200.0, 1200.0);
  const int exponent = nearest_whole(bounded);
  return Power{exponent, expm1_near_zero((bounded - exponent) * std::numbers::ln2)}.value();
}

double expm1(double x) {
  if (std::isnan(x)) return x;
  const Power power = power_of_e(x);
  if (std::abs(power.exponent) > 52) return power.value() - 1;
  const double scale = power_of_two(power.exponent);
  return (scale - 1) + (scale * power.excess);
}

// Sums the series of 2 atanh((m - 1) / (m + 1)), for an m near 1.
double log(double x) {
  if (x == 0) return -kInfinity;
  if (x < 0 || !std::isfinite(x)) return x == kInfinity ? x : kNan;
  int exponent = 0;
  double near_one = std::frexp(x, &exponent);
  if (near_one < std::numbers::sqrt2 / 2) {
    near_one *= 2;
    --exponent;
  }
  const double ratio = (near_one - 1) / (near_one + 1);
  double tail = 0;
  for (int n = 23; n > 1; n -= 2) tail = ratio * ratio * (tail + (1.0 / n));
  return (exponent * kLn2High) + ((2 * ratio) + ((2 * ratio * tail) + (exponent * kLn2Low)));
}

double tanh(double x) {
  if (std::fabs(x) > 20) return std::copysign(1.0, x);
  const double grown = expm1(2 * std::fabs(x));
  return std::copysign(grown / (grown + 2), x);
}

}  // namespace fpconform::portable
