#include "bringup/coverage/points.h"

#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// A value that is closer than this to a tie, in last places, differs from it only by sticky bits.
constexpr double kNearTie = 0x1p-8;

int64_t limit_of(const Format& format, bool negative) {
  return negative && format.is_integer() ? format.most_negative_magnitude() : format.max_code();
}

bool is_subnormal(const Format& format, int64_t magnitude) {
  return format.kind == FormatKind::floating && format.has_zero && magnitude >> format.fraction_bits == 0;
}

ValueClass class_of_value(const Format& format, Code code, double value) {
  using enum ValueClass;
  if (std::isnan(value)) return nan;
  if (std::isinf(value)) return infinity;
  if (value == 0) return std::signbit(value) ? negative_zero : zero;
  if (format.is_codebook()) return std::fabs(value) == std::ranges::max(format.codebook) ? largest : normal;
  if (value == max_value(format) || value == min_value(format)) return largest;
  return is_subnormal(format, code & format.magnitude_mask()) ? subnormal : normal;
}

ResultClass class_of_result(double exact, const Encoding& encoding) {
  using enum ResultClass;
  const Format& format = *encoding.format;
  if (std::isnan(exact)) return nan;
  if (std::isinf(exact)) return infinity;
  if (exact == 0) return std::signbit(exact) && format.has_negative_zero() ? negative_zero : zero;
  const int64_t magnitude = round_unbounded(exact, format, encoding.rounding).magnitude;
  if (format.has_zero ? magnitude == 0 : std::fabs(exact) < magnitude_value(format, 0)) return underflow;
  if (const int64_t limit = limit_of(format, exact < 0); magnitude >= limit)
    return magnitude == limit ? largest : overflow;
  if (is_subnormal(format, magnitude)) return subnormal;
  return is_subnormal(format, round_unbounded(exact, format, Rounding::toward_zero).magnitude)
             ? rounds_to_normal
             : normal;
}

CoverPoint<RoundingCorner>::Set rounding_corners_of(double value, const Encoding& encoding) {
  using enum RoundingCorner;
  const Format& format = *encoding.format;
  CoverPoint<RoundingCorner>::Set corners;
  if (!std::isfinite(value) || value == 0) return corners;
  const int64_t lower = round_unbounded(value, format, Rounding::toward_zero).magnitude;
  if (lower > limit_of(format, value < 0)) return corners;
  const double below = magnitude_value(format, lower);
  const double rest = (std::fabs(value) - below) / (magnitude_value(format, lower + 1) - below);
  const int64_t rounded = round_unbounded(value, format, encoding.rounding).magnitude;
  const auto set = [&](RoundingCorner corner, bool is_met) {
    corners.set(static_cast<size_t>(corner), is_met);
  };
  set(exact, rest == 0);
  set(below_half, rest > 0 && rest < 0.5);
  set(tie_even, rest == 0.5 && lower % 2 == 0);
  set(tie_odd, rest == 0.5 && lower % 2 == 1);
  set(above_half, rest > 0.5);
  set(just_above_half, rest > 0.5 && rest < 0.5 + kNearTie);
  set(carry, !format.is_integer() && rounded >> format.fraction_bits != lower >> format.fraction_bits);
  set(negative, rest > 0 && value < 0);
  return corners;
}

}  // namespace

ValuePoint::Set classes_of(const Format& format, Code code) {
  const double value = decode(format, code);
  ValuePoint::Set classes;
  classes.set(static_cast<size_t>(class_of_value(format, code, value)));
  return classes.set(static_cast<size_t>(ValueClass::negative), value < 0);
}

std::vector<Code> codes_of_each_class(const Format& format) {
  std::vector<Code> codes;
  for (Code code = 0; code < std::min<int64_t>(format.code_count(), format.bits() <= 8 ? 256 : 2); ++code)
    codes.push_back(code);
  const Code largest = format.max_code();
  for (const Code magnitude : {Code{0}, largest - 1, largest, std::min(largest + 1, format.magnitude_mask()),
                               format.magnitude_mask()})
    codes.insert(codes.end(), {magnitude, magnitude | format.sign_mask()});
  return codes;
}

ValuePoint every_class_of(const Format& format) {
  ValuePoint point;
  for (const Code code : codes_of_each_class(format)) point.meet(classes_of(format, code), true);
  return point;
}

bool is_judged(const Expectation& expected, const Format& format) {
  return expected.unjudged < Unjudged::always && expected.set != Acceptance::anything(format);
}

void ValueRange::combine_with(const Format& format) {
  // The entries of a codebook are f32 values of at most 1.
  const Format& grid = format.is_codebook() ? kF32 : format;
  lowest_bit += std::min(grid.min_exponent() - grid.fraction_bits, 0);
  largest *= format.is_codebook() ? 2 : std::max({max_value(format), -min_value(format), 2.0});
  has_infinity = has_infinity || format.has_infinity();
  has_nan = has_nan || format.has_nan();
}

std::vector<double> landmarks_of(const Format& format) {
  std::vector<int64_t> centres{format.max_code()};
  for (int64_t binade = 0; binade <= (format.max_code() >> format.fraction_bits) + 1; ++binade)
    centres.push_back(binade << format.fraction_bits);
  std::vector<double> values{magnitude_value(format, 0) / 2, -magnitude_value(format, 0) / 2};
  for (const int64_t centre : centres) {
    for (int64_t magnitude = std::max<int64_t>(centre - 3, 0); magnitude <= centre + 2; ++magnitude) {
      const double below = magnitude_value(format, magnitude);
      const double place = magnitude_value(format, magnitude + 1) - below;
      for (const double rest : {0.0, 0.25, 0.5, 0.5 + (kNearTie / 2), 0.75})
        values.insert(values.end(), {below + (rest * place), -(below + (rest * place))});
    }
  }
  return values;
}

void ResultPoints::meet(const Expectation& expected, const Encoding& encoding, bool is_stochastic) {
  const Format& format = *encoding.format;
  const bool has_verdict = is_judged(expected, format);
  const ResultClass of_result = class_of_result(expected.exact, encoding);
  const bool takes_either_zero = of_result == ResultClass::negative_zero && expected.set.contains(format, 0);
  result.meet(of_result, has_verdict && !takes_either_zero);

  const CoverPoint<RoundingCorner>::Set corners = rounding_corners_of(expected.exact, encoding);
  // Where the reference allows an error, it does not know the value well enough to call it exact.
  const bool seems_exact = corners[static_cast<size_t>(RoundingCorner::exact)] && expected.bound != 0;
  rounding.meet(corners, has_verdict && !seems_exact && (is_stochastic || expected.set.is_pinned(format)));
}

void ResultPoints::allow(const ResultPoints& other) {
  rounding.allow(other.rounding);
  result.allow(other.result);
}

void ResultPoints::allow(const ValueRange& range, const Encoding& encoding) {
  ResultPoints met;
  for (const double value : landmarks_of(*encoding.format)) {
    if (std::fabs(value) > range.largest || (value != 0 && lowest_bit(value) < range.lowest_bit)) continue;
    met.result.meet(class_of_result(value, encoding), true);
    met.rounding.meet(rounding_corners_of(value, encoding), true);
  }
  allow(met);
  result.allow_if(range.has_infinity, ResultClass::infinity);
  result.allow_if(range.has_nan, ResultClass::nan);
}

}  // namespace fpconform
