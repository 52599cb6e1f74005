#include "references/numerics/rounding.h"

#include <cmath>

#include "framework/keys/conversion.h"

namespace fpconform {
namespace {

const Declaration kUsualChoices{.conversion =
                                    ConversionKeys{.saturated_infinity = SaturatedInfinity::max,
                                                   .unrepresentable_nan = UnrepresentableNan::max,
                                                   .negative_to_unsigned = NegativeToUnsigned::magnitude,
                                                   .e8m0_underflow = E8m0Underflow::smallest,
                                                   .e8m0_ties = E8m0Ties::up}};

Acceptance when(bool allowed, const Acceptance& set) { return allowed ? set : Acceptance{}; }

Acceptance accept_max(const Format& format, bool negative) {
  return Acceptance::only(
      rank_of(format, negative, negative ? format.most_negative_magnitude() : format.max_code()));
}

Acceptance accept_nan(const Format& format, UnrepresentableNan choice) {
  if (format.has_nan()) return Acceptance::only_nan();
  Acceptance set =
      when(allows(choice, UnrepresentableNan::zero), Acceptance::only(0).with_either_zero(format));
  if (choice == UnrepresentableNan::max) set = accept_max(format, false);
  // Arithmetic need not keep the sign of a NaN, so either end is right.
  if (allows(choice, UnrepresentableNan::signed_max)) set.ends = format.max_code();
  return set;
}

Acceptance accept_infinity(const Encoding& encoding, bool negative, SaturatedInfinity choice) {
  const Format& format = *encoding.format;
  if (!format.has_nan()) return accept_max(format, negative);
  const Acceptance nonfinite = format.has_infinity()
                                   ? Acceptance::only(rank_of(format, negative, format.max_code() + 1))
                                   : Acceptance::only_nan();
  if (encoding.overflow == Overflow::nonfinite) return nonfinite;
  return when(allows(choice, SaturatedInfinity::max), accept_max(format, negative)) |
         when(allows(choice, SaturatedInfinity::nonfinite), nonfinite);
}

// E8M0 has no zero to underflow to, and no fraction bit to make even.
Acceptance accept_power_of_two(double value, const Encoding& encoding, const Declaration& declaration) {
  const Format& format = *encoding.format;
  if (value < magnitude_value(format, 0)) {
    if (encoding.overflow == Overflow::saturate) return Acceptance::only(0);
    return when(allows(declaration.conversion->e8m0_underflow, E8m0Underflow::smallest),
                Acceptance::only(0)) |
           when(allows(declaration.conversion->e8m0_underflow, E8m0Underflow::nan), Acceptance::only_nan());
  }
  const auto by = [&](Rounding rounding) {
    return accept_finite(round_unbounded(value, format, rounding), encoding);
  };
  if (encoding.rounding != Rounding::nearest_even) return by(encoding.rounding);
  return when(allows(declaration.conversion->e8m0_ties, E8m0Ties::even_code), by(Rounding::nearest_even)) |
         when(allows(declaration.conversion->e8m0_ties, E8m0Ties::up), by(Rounding::nearest_away));
}

// The format must be able to hold the value's sign.
Acceptance accept_signed(double value, const Encoding& encoding, const Declaration& declaration) {
  if (std::isinf(value))
    return accept_infinity(encoding, value < 0, declaration.conversion->saturated_infinity);
  if (!encoding.format->has_zero) return accept_power_of_two(value, encoding, declaration);
  return accept_finite(round_unbounded(value, *encoding.format, encoding.rounding), encoding);
}

}  // namespace

Acceptance accept_rounded(double value, const Encoding& encoding, const Declaration& declaration) {
  const Format& format = *encoding.format;
  if (std::isnan(value)) return accept_nan(format, declaration.conversion->unrepresentable_nan);
  if (format.sign_bits != 0 || format.is_integer()) return accept_signed(value, encoding, declaration);

  const Acceptance magnitude = accept_signed(std::fabs(value), encoding, declaration);
  if (value >= 0) return magnitude;
  switch (declaration.conversion->negative_to_unsigned) {
    case NegativeToUnsigned::magnitude: return magnitude;
    case NegativeToUnsigned::smallest: return Acceptance::only(0);
    case NegativeToUnsigned::nan: return Acceptance::only_nan();
    case NegativeToUnsigned::any: break;
  }
  return Acceptance::anything(format);
}

Acceptance accept_nonfinite(const Encoding& encoding, const Declaration& declaration) {
  const Format& format = *encoding.format;
  const Acceptance nan = accept_rounded(kNan, encoding, declaration);
  if (encoding.overflow == Overflow::saturate || !format.has_nan())
    return nan | Acceptance{.ends = format.max_code()};
  return nan | Acceptance::any_nonfinite(format);
}

const Declaration& usual_choices() { return kUsualChoices; }

Code rounded_code(double value, const Encoding& encoding) {
  return accept_rounded(value, encoding, kUsualChoices).some_code(*encoding.format);
}

double round_to(double value, const Format& format) {
  if (!std::isfinite(value)) return value;
  const int64_t magnitude = round_unbounded(value, format, Rounding::nearest_even).magnitude;
  return std::copysign(magnitude > format.max_code() ? kInfinity : magnitude_value(format, magnitude), value);
}

Code nearest_code(double value, const Format& format) {
  const Encoding encoding{&format, Rounding::nearest_even, Overflow::saturate};
  return code_at(format, accept_finite(round_unbounded(value, format, encoding.rounding), encoding).low);
}

}  // namespace fpconform
