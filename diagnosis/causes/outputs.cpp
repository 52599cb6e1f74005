// The known mistakes in which the value is right, and its way into the output is not.

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "diagnosis/causes/edits.h"
#include "references/numerics/rounding.h"

namespace fpconform::causes {
namespace {

bool fits_encoding(const Failure& failure, const Encoding& other) {
  return failure.is_rounded_by([&](double exact) { return rounded_code(exact, other); });
}

double least_normal(const Failure& failure) { return power_of_two(failure.out.format().min_exponent()); }

}  // namespace

Match rounds_twice(const Failure& failure) {
  for (const Format* detour : {&kF16, &kBf16, &kF32}) {
    if (detour->fraction_bits > failure.out.format().fraction_bits &&
        fits_with(failure, [&](double exact) { return round_to(exact, *detour); }))
      return fmt::format("the result is rounded twice, first to {}", detour->name);
  }
  return std::nullopt;
}

Match other_rounding(const Failure& failure) {
  const Encoding asked = failure.problem.out_encoding();
  const auto fits = [&](Rounding rounding) {
    if (!failure.verdict.rests_on_sharp_tests())
      return has_exact_cases(failure.problem) &&
             fits_encoding(failure, {asked.format, rounding, asked.overflow});
    // Each output is within its bound, so only the sharp tests can tell. They are costly, and so truncation
    // alone is tried, on enough outputs that its bias of half a step stands out.
    constexpr int64_t kLeastOutputs = 16;
    if (rounding != Rounding::toward_zero || failure.out.size() < kLeastOutputs) return false;
    Problem other = failure.problem;
    other.attributes["rounding"] = name_of(rounding);
    return failure.is_right_for(other);
  };
  for (const Rounding rounding : kRoundings) {
    if (rounding != asked.rounding && fits(rounding))
      return fmt::format("the rounding is {}, not {}", name_of(rounding), name_of(asked.rounding));
  }
  return std::nullopt;
}

Match subnormals_misrounded(const Failure& failure) {
  const double step = 2 * magnitude_value(failure.out.format(), 1);
  if (!fits_with(failure, [&](double exact) {
        return std::fabs(exact) < least_normal(failure) ? std::nearbyint(exact / step) * step : exact;
      }))
    return std::nullopt;
  return "subnormal results are rounded one bit too high";
}

Match outputs_flushed(const Failure& failure) {
  const Format& format = failure.out.format();
  const auto before = [&](double exact) {
    return std::fabs(exact) < least_normal(failure) ? exact * 0 : exact;
  };
  const auto after = [&](double exact) {
    return format.sign_bits != 0 && std::fabs(round_to(exact, format)) < least_normal(failure) ? exact * 0
                                                                                               : exact;
  };
  const auto unsigned_zero = [&](double exact) { return exact != 0 && before(exact) == 0 ? 0 : exact; };
  if (!format.has_zero || format.is_integer()) return std::nullopt;
  if (fits_with(failure, before) || fits_with(failure, after)) return "subnormal results are flushed to zero";
  return fits_with(failure, unsigned_zero) ? "subnormal results are flushed to +0" : Match();
}

Match other_overflow_rule(const Failure& failure) {
  const Encoding asked = failure.problem.out_encoding();
  const bool saturates = asked.overflow == Overflow::saturate;
  if (!fits_encoding(failure,
                     {asked.format, asked.rounding, saturates ? Overflow::nonfinite : Overflow::saturate}))
    return std::nullopt;
  return saturates ? "the result does not saturate" : "the result saturates where it should overflow";
}

Match overflows_early(const Failure& failure) {
  const Format& format = failure.out.format();
  const double top = power_of_two(format.max_exponent());
  if (fits_with(failure,
                [&](double exact) { return std::fabs(exact) > max_value(format) ? 4 * exact : exact; }))
    return "overflow is decided before the rounding, not after it";
  if (fits_with(failure, [&](double exact) { return std::fabs(exact) >= top ? 4 * exact : exact; }))
    return fmt::format("everything from {} up is taken for an overflow", top);
  return std::nullopt;
}

Match clamps_early(const Failure& failure) {
  const Encoding encoding = failure.problem.out_encoding();
  double least = kInfinity;
  double most = -kInfinity;
  for (int64_t i = 0; i < failure.out.size(); ++i) {
    least = std::min(least, failure.out.value(i));
    most = std::max(most, failure.out.value(i));
  }
  const auto fits = [&](double low, double high) {
    return failure.is_rounded_by(
        [&](double exact) { return rounded_code(std::clamp(exact, low, high), encoding); });
  };
  // A limit near the format's is that of a sibling format, such as 240 for 448, and needs no more evidence.
  const double limit = std::max(-least, most);
  const double largest = max_value(*encoding.format);
  if (limit < largest && limit >= largest / 4 && fits(-limit, limit))
    return fmt::format("results are clamped at {}, not at {}", limit, largest);
  if (!(least < most) || failure.verdict.wrong < kLeastWrongOutputs || !fits(least, most))
    return std::nullopt;
  // Any other range must hold many different right values, or else the outputs are merely constant.
  std::set<double> kept;
  for (int64_t i = 0; i < failure.out.size() && std::ssize(kept) < kLeastWrongOutputs; ++i) {
    if (!failure.is_wrong(i) && std::isfinite(failure.out.value(i))) kept.insert(failure.out.value(i));
  }
  if (std::ssize(kept) < kLeastWrongOutputs) return std::nullopt;
  return fmt::format("the outputs are clamped to the range from {:.6g} to {:.6g}", least, most);
}

Match zero_sign(const Failure& failure) {
  const auto is_other_zero = [&](int64_t i) {
    return failure.out.value(i) == 0 && failure.expected[i].set.has_zero(failure.out.format());
  };
  if (!failure.only_out_is_wrong || !failure.each_wrong(is_other_zero)) return std::nullopt;
  return "the only error is the sign of zero";
}

Match negative_zero_is_nan(const Failure& failure) {
  const Encoding encoding = failure.problem.out_encoding();
  const auto keeping_sign = [&](double exact) {
    const Code code = rounded_code(exact, encoding);
    return code == 0 && std::signbit(exact) ? encoding.format->sign_mask() : code;
  };
  if (encoding.format->specials != Specials::nan_at_negative_zero || !failure.is_rounded_by(keeping_sign))
    return std::nullopt;
  return "a negative zero keeps its sign bit, which is NaN in an FNUZ format";
}

Match nan_lost(const Failure& failure) {
  const auto is_lost = [&](int64_t i) {
    return std::isnan(failure.expected[i].exact) && std::isfinite(failure.out.value(i));
  };
  if (failure.signature().sums_along_k() || !failure.only_out_is_wrong || !failure.each_wrong(is_lost))
    return std::nullopt;
  return "NaN becomes a number, and nothing else is wrong";
}

}  // namespace fpconform::causes
