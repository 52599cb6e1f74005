// Explanations in which the value is right, and its way into the output is not.

#include <fmt/format.h>

#include <cmath>

#include "diagnosis/causes/edits.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

bool fits_encoding(const Failure& failure, const Encoding& other) {
  return failure.is_rounded_by([&](double exact) { return rounded_code(exact, other); });
}

double least_normal(const Failure& failure) { return power_of_two(failure.out().format().min_exponent()); }

Explanation rounds_twice(const Failure& failure) {
  for (const Format* detour : {&kF16, &kBf16, &kF32}) {
    if (detour->fraction_bits > failure.out().format().fraction_bits &&
        fits_with(failure, [&](double exact) { return round_to(exact, *detour); }))
      return fmt::format("the result is rounded twice, first to {}", detour->name);
  }
  return std::nullopt;
}

Explanation other_rounding(const Failure& failure) {
  const Encoding asked = failure.problem.out_encoding();
  for (const Rounding rounding : kRoundings) {
    if (rounding != asked.rounding && fits_encoding(failure, {asked.format, rounding, asked.overflow}))
      return fmt::format("the rounding is {}, not {}", name_of(rounding), name_of(asked.rounding));
  }
  return std::nullopt;
}

Explanation subnormals_misrounded(const Failure& failure) {
  const double unit = 2 * magnitude_value(failure.out().format(), 1);
  if (!fits_with(failure, [&](double exact) {
        return std::fabs(exact) < least_normal(failure) ? std::nearbyint(exact / unit) * unit : exact;
      }))
    return std::nullopt;
  return "subnormal results are rounded one bit too high";
}

Explanation outputs_flushed(const Failure& failure) {
  const Format& format = failure.out().format();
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
  return fits_with(failure, unsigned_zero) ? "subnormal results are flushed to +0" : Explanation();
}

Explanation other_overflow_rule(const Failure& failure) {
  const Encoding asked = failure.problem.out_encoding();
  const bool saturates = asked.overflow == Overflow::saturate;
  if (!fits_encoding(failure,
                     {asked.format, asked.rounding, saturates ? Overflow::nonfinite : Overflow::saturate}))
    return std::nullopt;
  return saturates ? "the result does not saturate" : "the result saturates where it should overflow";
}

Explanation overflows_early(const Failure& failure) {
  const Format& format = failure.out().format();
  const double top = power_of_two(format.max_exponent());
  if (fits_with(failure,
                [&](double exact) { return std::fabs(exact) > max_value(format) ? 4 * exact : exact; }))
    return "overflow is decided before the rounding, not after it";
  if (fits_with(failure, [&](double exact) { return std::fabs(exact) >= top ? 4 * exact : exact; }))
    return fmt::format("everything from {} up is taken for an overflow", top);
  return std::nullopt;
}

Explanation clamps_early(const Failure& failure) {
  double limit = 0;
  for (int64_t i = 0; i < failure.out().size(); ++i)
    limit = std::max(limit, std::fabs(failure.out().value(i)));
  const Encoding encoding = failure.problem.out_encoding();
  const double most = max_value(*encoding.format);
  if (limit >= most || limit < most / 4 || !failure.is_rounded_by([&](double exact) {
        return rounded_code(std::clamp(exact, -limit, limit), encoding);
      }))
    return std::nullopt;
  return fmt::format("results are clamped at {}, not at {}", limit, most);
}

template <class Holds>
bool each_wrong_output(const Failure& failure, Holds holds) {
  for (int64_t i = 0; i < failure.out().size(); ++i) {
    if (failure.is_wrong(i) && !holds(i, failure.expected[static_cast<size_t>(i)], failure.out().value(i)))
      return false;
  }
  return true;
}

Explanation zero_sign(const Failure& failure) {
  const Format& format = failure.out().format();
  if (!failure.only_out_is_wrong ||
      !each_wrong_output(failure, [&](int64_t, const Expectation& due, double got) {
        return got == 0 && due.set.has_zero(format);
      }))
    return std::nullopt;
  return "the only error is the sign of zero";
}

Explanation negative_zero_is_nan(const Failure& failure) {
  const Encoding encoding = failure.problem.out_encoding();
  const auto keeping_sign = [&](double exact) {
    const Code code = rounded_code(exact, encoding);
    return code == 0 && std::signbit(exact) ? encoding.format->sign_mask() : code;
  };
  if (encoding.format->specials != Specials::nan_at_negative_zero || !failure.is_rounded_by(keeping_sign))
    return std::nullopt;
  return "a negative zero keeps its sign bit, which is NaN in an FNUZ format";
}

Explanation nan_lost(const Failure& failure) {
  const auto is_lost = [](int64_t, const Expectation& due, double got) {
    return std::isnan(due.exact) && std::isfinite(got);
  };
  if (failure.signature().sums_along_k() || !failure.only_out_is_wrong ||
      !each_wrong_output(failure, is_lost))
    return std::nullopt;
  return "NaN becomes a number, and nothing else is wrong";
}

Explanation off_by_factor(const Failure& failure) {
  // Under a wide bound, the outputs that pass refute nothing, so they are no evidence either.
  if (failure.verdict.wrong < Errors::kLeastErring ||
      2 * failure.verdict.wrong < failure.verdict.strength.nonzero)
    return std::nullopt;
  for (const double factor : {0.5, 2.0, 0.25, 4.0, -1.0}) {
    if (fits_with(failure, [&](double exact) { return exact * factor; }))
      return fmt::format("every result is {} times what it should be", factor);
  }
  return std::nullopt;
}

Explanation all_zero(const Failure& failure) {
  for (int64_t i = 0; i < failure.out().size(); ++i) {
    if (failure.out().value(i) != 0) return std::nullopt;
  }
  // One output of zero is explained too easily.
  return failure.verdict.wrong < 8 || failure.out_is_right() ? Explanation() : "every output is zero";
}

// The scales that a quantizer chose, beside the right ones. Blocks with an open choice are left out.
struct ChosenScale {
  int64_t block;
  double got;
  double right;
};

std::vector<ChosenScale> chosen_scales(const Failure& failure) {
  std::vector<ChosenScale> scales;
  const Output* const got = find_output(failure.outputs, "scale");
  if (got == nullptr || failure.only_out_is_wrong || !failure.budget().spend(failure.costs.examining / 2))
    return scales;
  const Outputs right = compute(failure.problem);
  const Format& format = got->tensor.format();
  for (int64_t i = 0; i < got->tensor.size(); ++i) {
    const double value = output(right, "scale").tensor.value(i);
    if (value > power_of_two(format.min_exponent()) && got->tensor.value(i) < max_value(format))
      scales.push_back({i, got->tensor.value(i), value});
  }
  return scales;
}

bool is_close(double left, double right) { return std::fabs(left - right) <= 0x1p-21 * std::fabs(right); }

Explanation scale_off_by_factor(const Failure& failure) {
  const std::vector<ChosenScale> scales = chosen_scales(failure);
  if (scales.size() < 2) return std::nullopt;
  const double factor = scales[0].got / scales[0].right;
  if (is_close(factor, 1) || !std::ranges::all_of(scales, [&](const ChosenScale& each) {
        return is_close(each.got, factor * each.right);
      }))
    return std::nullopt;
  return fmt::format("every scale is {:.6g} times what the rule gives", factor);
}

Explanation maximum_of_some(const Failure& failure) {
  std::vector<ChosenScale> scales = chosen_scales(failure);
  std::erase_if(scales, [](const ChosenScale& each) { return is_close(each.got, each.right); });
  if (scales.empty() || &output(failure.outputs, "scale").tensor.format() != &kF32) return std::nullopt;
  const Tensor x = find_operation(failure.problem.op).quantized_values(failure.problem);
  const Block block = failure.problem.block("block");
  const double top = max_value(failure.out().format());
  std::map<int64_t, double> unmatched;
  for (const ChosenScale& each : scales) {
    if (each.got > each.right) return std::nullopt;
    if (each.got > power_of_two(kF32.min_exponent())) unmatched[each.block] = each.got;
  }
  for (int64_t i = 0; i < x.size(); ++i) {
    const auto found =
        unmatched.find(block.scale_index(x.spec(), i / x.spec().columns(), i % x.spec().columns()));
    if (found != unmatched.end() && is_close(found->second * top, std::fabs(x.value(i))))
      unmatched.erase(found);
  }
  return unmatched.empty() ? "a scale comes from an element that is not its block's largest" : Explanation();
}

Explanation zero_scale(const Failure& failure) {
  const Output* const scale = find_output(failure.outputs, "scale");
  if (scale == nullptr || !failure.only_out_is_wrong) return std::nullopt;
  const TensorSpec& spec = failure.out().spec();
  const Block block = failure.problem.block("block");
  const auto is_zero_by_zero = [&](int64_t i, const Expectation&, double got) {
    return std::isnan(got) &&
           scale->tensor.value(block.scale_index(spec, i / spec.columns(), i % spec.columns())) == 0;
  };
  return each_wrong_output(failure, is_zero_by_zero)
             ? "a block gets the scale 0, and its zeros are divided by that"
             : Explanation();
}

}  // namespace

std::span<const Explainer> explainers_of_outputs(const Problem& problem) {
  static constexpr std::array<Explainer, 15> kExplainers{{
      {"nan-lost", nan_lost},
      {"rounds-twice", rounds_twice},
      {"other-rounding", other_rounding},
      {"subnormals-misrounded", subnormals_misrounded},
      {"outputs-flushed", outputs_flushed},
      {"other-overflow-rule", other_overflow_rule},
      {"overflows-early", overflows_early},
      {"clamps-early", clamps_early},
      {"zero-sign", zero_sign},
      {"negative-zero-is-nan", negative_zero_is_nan},
      {"off-by-factor", off_by_factor},
      {"all-zero", all_zero},
      {"scale-off-by-factor", scale_off_by_factor},
      {"maximum-of-some", maximum_of_some},
      {"zero-scale", zero_scale},
  }};
  // All but the first suppose that each output has about one right value.
  return std::span(kExplainers).first(find_operation(problem.op).has_exact_cases ? kExplainers.size() : 1);
}

}  // namespace fpconform
