// Kernels whose values are right, and which also give exception flags. Those come from comparing
// the result with the exact value, and not from the references.

#include <cmath>

#include "backends/faulty/around_cpu.h"
#include "framework/exception_flags.h"

namespace fpconform::faulty {
namespace {

// A conversion or a quotient, rounded to nearest-even without saturation.
struct FlaggedResult {
  const Format& format;
  double exact;
  double result;
  bool has_nan_operand;
  bool has_signalling_operand;
  bool divides_by_zero;

  double least_normal() const { return power_of_two(format.min_exponent()); }
  bool is_inexact() const { return std::isfinite(exact) && result != exact; }
  // Below the least normal value, a last place of the full precision is half a subnormal step.
  bool is_tiny_after_rounding() const {
    return std::fabs(exact) < least_normal() - (magnitude_value(format, 1) / 4);
  }

  Flags flags_if_tiny(bool is_tiny) const {
    if (std::isnan(exact)) return has_signalling_operand || !has_nan_operand ? kInvalid : 0;
    if (!is_inexact()) return divides_by_zero ? kDivideByZero : 0;
    return kInexact | (std::isinf(result) ? kOverflow : 0) | (is_tiny ? kUnderflow : 0);
  }
  Flags flags() const { return flags_if_tiny(is_tiny_after_rounding()); }
};

FlaggedResult flagged_result(const Problem& problem, const Tensor& out, int64_t i) {
  FlaggedResult flagged{out.format(), 0, out.value(i)};
  for (const Tensor& input : problem.inputs) {
    if (!std::isnan(input.value(i))) continue;
    flagged.has_nan_operand = true;
    if (((input.code(i) >> (input.format().fraction_bits - 1)) & 1) == 0)
      flagged.has_signalling_operand = true;
  }
  const double first = problem.inputs.front().value(i);
  const double last = problem.inputs.back().value(i);
  flagged.exact = problem.inputs.size() == 1 ? first : first / last;
  flagged.divides_by_zero = problem.inputs.size() == 2 && std::isfinite(first) && last == 0;
  return flagged;
}

Steps raising(const std::function<Flags(const FlaggedResult&)>& flags_of) {
  return computing([=](Problem& problem) {
    Outputs outputs = outputs_on_cpu(problem);
    if (problem.find_output("flags") == nullptr) return outputs;
    const Tensor& out = output(outputs, "out").tensor;
    Tensor& flags = output(outputs, "flags").tensor;
    for (int64_t i = 0; i < out.size(); ++i) flags.set_code(i, flags_of(flagged_result(problem, out, i)));
    return outputs;
  });
}

}  // namespace

void add_flag_faults(Catalogue& catalogue) {
  const auto add = [&](const char* name, const char* cause, const char* what,
                       const std::function<Flags(const FlaggedResult&)>& flags_of) {
    Entry& entry = catalogue.add(name, cause, what, raising(flags_of));
    entry.facts = {{"understands", "flags"}};
    entry.declares = {{"tininess", "after-rounding"}};
  };
  const std::string conversions = "convert/f32-e5m2/rne-nosat";
  const std::string quotients = "div/e5m2/rne-nosat";
  catalogue.section({conversions, quotients}, "");
  add("right-flags", "", "it raises IEEE 754's exception flags", &FlaggedResult::flags);

  catalogue.section({conversions}, "flags");
  add("tiny-before-rounding", "underflow-flag", "tininess is detected before rounding, and declared as after",
      [](const FlaggedResult& each) {
        return each.flags_if_tiny(std::fabs(each.exact) < each.least_normal());
      });
  add("tiny-by-result", "underflow-flag", "only a subnormal result counts as tiny",
      [](const FlaggedResult& each) {
        return each.flags_if_tiny(std::fabs(each.result) < each.least_normal());
      });
  add("overflow-is-exact", "inexact-flag", "an overflow does not raise inexact",
      [](const FlaggedResult& each) -> Flags {
        return (each.flags() & kOverflow) != 0 ? kOverflow : each.flags();
      });
  add("infinity-overflows", "overflow-flag", "an infinite operand raises overflow",
      [](const FlaggedResult& each) -> Flags { return std::isinf(each.exact) ? kOverflow : each.flags(); });
  add("signalling-nan-is-quiet", "invalid-flag", "a signalling NaN raises nothing",
      [](const FlaggedResult& each) -> Flags { return each.has_nan_operand ? 0 : each.flags(); });
  catalogue.section({quotients}, "flags");
  add("infinity-divides-by-zero", "divide-by-zero-flag", "every infinite quotient raises divide-by-zero",
      [](const FlaggedResult& each) -> Flags {
        return std::isinf(each.exact) ? kDivideByZero : each.flags();
      });
}

}  // namespace fpconform::faulty
