#include "references/flags/expected_flags.h"

#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// A format may saturate an infinity, or have none. IEEE 754 knows neither, and chips differ on what to raise.
ExpectedFlags flags_of_infinity(const Encoding& encoding) {
  const Format& format = *encoding.format;
  if (encoding.overflow == Overflow::nonfinite && format.has_infinity()) return {};
  const bool becomes_nan = encoding.overflow == Overflow::nonfinite && format.has_nan();
  return {becomes_nan ? kInvalid : Flags{0}, kInvalid | kOverflow | kInexact};
}

// An integer has no overflow and no underflow: what it cannot hold is invalid.
ExpectedFlags flags_of_integer(double value, const Encoding& encoding) {
  if (!std::isfinite(value)) return {kInvalid};
  const Format& format = *encoding.format;
  const auto [negative, magnitude] = round_unbounded(value, format, encoding.rounding);
  if (magnitude > (negative ? format.most_negative_magnitude() : format.max_code())) return {kInvalid};
  return {magnitude_value(format, magnitude) == std::fabs(value) ? Flags{0} : kInexact};
}

bool is_tiny(double value, const Format& format, Rounding rounding, Tininess tininess) {
  if (std::fabs(value) >= power_of_two(format.min_exponent())) return false;
  // "After rounding" means to the full precision, as if the exponent had no lower limit. Doubling moves the
  // one binade from which that can reach a normal value into the normal range.
  return tininess == Tininess::before_rounding ||
         round_unbounded(2 * value, format, rounding).magnitude < int64_t{2} << format.fraction_bits;
}

ExpectedFlags flags_of_finite(double value, const Format& format, Rounding rounding, Tininess tininess) {
  const int64_t magnitude = round_unbounded(value, format, rounding).magnitude;
  if (magnitude > format.max_code()) return {kOverflow | kInexact};
  if (magnitude_value(format, magnitude) == std::fabs(value)) return {};
  return {is_tiny(value, format, rounding, tininess) ? Flags{kUnderflow | kInexact} : kInexact};
}

}  // namespace

std::string flags_text(Flags flags) {
  constexpr std::array kFlagNames{"inexact", "underflow", "overflow", "divide-by-zero", "invalid"};
  std::vector<std::string> raised;
  for (size_t bit = kFlagNames.size(); bit-- > 0;) {
    if (((flags >> bit) & 1) != 0) raised.emplace_back(kFlagNames[bit]);
  }
  return raised.empty() ? "none" : join(raised, "+");
}

ExpectedFlags operand_flags(const Format& format, Code code) {
  if (format.kind != FormatKind::floating || !format.is_nan(code)) return {};
  // A format with one NaN does not say which kind that is.
  if (format.specials != Specials::ieee) return {0, kInvalid};
  if (((code >> (format.fraction_bits - 1)) & 1) != 0) return {};
  // E5M2 is both a format in IEEE's style and one of OCP's, whose NaNs RISC-V takes all for quiet.
  return {kInvalid, &format == &kE5m2 ? kInvalid : Flags{0}};
}

ExpectedFlags rounding_flags(double value, const Encoding& encoding, Tininess tininess) {
  const Format& format = *encoding.format;
  if (format.is_integer()) return flags_of_integer(value, encoding);
  if (std::isnan(value)) return format.has_nan() ? ExpectedFlags{} : ExpectedFlags{kInvalid, kInvalid};
  if (value < 0 && format.sign_bits == 0) return ExpectedFlags::anything(kInvalid);
  if (std::isinf(value)) return flags_of_infinity(encoding);
  const ExpectedFlags flags = flags_of_finite(value, format, encoding.rounding, tininess);
  if (format.has_zero) return flags;
  // E8M0 has nothing to underflow to, and its ties may go either way.
  if (std::fabs(value) < magnitude_value(format, 0)) return ExpectedFlags::anything(kUnderflow | kInexact);
  return encoding.rounding == Rounding::nearest_even
             ? flags_of_finite(value, format, Rounding::nearest_away, tininess).or_else(flags)
             : flags;
}

}  // namespace fpconform
