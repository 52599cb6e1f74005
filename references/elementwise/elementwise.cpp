#include "references/elementwise/elementwise.h"

#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "framework/error.h"
#include "framework/keys/elementwise.h"
#include "references/check/builders.h"
#include "references/elementwise/real_functions.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// Returns the sum rounded to odd. Rounding that to a narrower format gives the code and the flags that the
// exact sum would.
double sum_to_odd(double left, double right) {
  const double sum = left + right;
  if (!std::isfinite(sum)) return sum;
  const double of_right = sum - left;
  const double error = (left - (sum - of_right)) + (right - of_right);
  const bool stays = error == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0;
  return stays ? sum : std::nextafter(sum, std::copysign(kInfinity, error));
}

// docs/bounds.md derives each rule.
class Rules {
 public:
  Rules(const Encoding& encoding, const Declaration& declaration)
      : encoding_(encoding), declaration_(declaration) {}

  Expectation rounded(double exact) const { return {accept(exact), exact}; }

  // A quotient or a root, which a kernel may take from an approximate reciprocal if it says so.
  Expectation divided(double exact) const {
    if (declaration_.elementwise->division_ulps == 0 || exact == 0 || !std::isfinite(exact))
      return rounded(exact);
    const double bound =
        std::fabs(exact) * declaration_.elementwise->division_ulps * power_of_two(-kF32.fraction_bits);
    return {accept_between(exact - bound, exact + bound, encoding_), exact, bound};
  }

  Expectation sum(double left, double right) const {
    // IEEE 754 gives an exact zero from operands of opposite sign the sign of the rounding direction.
    const bool down = encoding_.rounding == Rounding::down;
    return rounded(down ? -sum_to_odd(-left, -right) : sum_to_odd(left, right));
  }

  // The sum may be rounded to the intermediate format, and so may the product before it.
  Expectation fma(double a, double b, double c) const {
    Expectation expected = sum(a * b, c);
    const Format& intermediate = *declaration_.elementwise->intermediate;
    for (const double computed : {round_to(expected.exact, intermediate),
                                  round_to(round_to(a * b, intermediate) + c, intermediate)}) {
      if (computed == expected.exact || (!std::isfinite(computed) && !limited())) continue;
      if (std::isfinite(computed) || !std::isfinite(expected.exact)) {
        expected.set = expected.set | accept(computed);
      } else {
        expected = expected.or_nonfinite(accept(computed));
      }
    }
    return expected;
  }

  Expectation extremum(double a, double b, Function which) const {
    if (std::isnan(a) || std::isnan(b)) {
      const double other = std::isnan(a) ? b : a;
      Expectation expected =
          rounded(declaration_.elementwise->min_max_nan == MinMaxNan::ignore ? other : kNan);
      if (declaration_.elementwise->min_max_nan == MinMaxNan::any)
        expected = {expected.set | accept(other), other};
      return expected;
    }
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    Expectation expected = rounded(a_is_less == (which == Function::min) ? a : b);
    if (a == b && declaration_.elementwise->min_max_zero == MinMaxZero::any)
      expected.set = accept(a) | accept(b);
    return expected;
  }

  Expectation relu(double x) const {
    Expectation expected = extremum(x, 0, Function::max);
    // Multiplying by a mask or by a slope of 0 is a relu too, and gives -0.
    if (x < 0 && declaration_.elementwise->min_max_zero == MinMaxZero::any)
      expected.set = expected.set | accept(-0.0);
    if (x == -kInfinity && declaration_.elementwise->relu_limit == ReluLimit::any)
      expected.set = expected.set | accept(kNan);
    return expected;
  }

  // `x > 0 ? x : -x` negates +0.
  Expectation abs(double x) const {
    Expectation expected = rounded(std::fabs(x));
    if (x == 0 && !std::signbit(x) && declaration_.elementwise->abs_zero == AbsZero::any)
      expected.set = expected.set | accept(-0.0);
    return expected;
  }

  Expectation elementary(Function function, double x) const {
    if (std::isnan(x)) return rounded(x);
    if (std::isinf(x)) return rounded(function == Function::exp ? std::max(x, 0.0) : std::copysign(1.0, x));
    if (x == 0 && function == Function::tanh) return rounded(x);
    const double exact = real_value(function, {x}).approximate();
    const double size = std::fabs(exact);
    const double bound = function_error(function) *
                         std::max(size, power_of_two(declaration_.elementwise->intermediate->min_exponent()));
    const double inner = std::copysign(std::max(size - bound, 0.0), exact);
    const double outer = std::copysign(size + bound, exact);
    return computed_between(std::min(inner, outer), std::max(inner, outer), exact, bound);
  }

  // silu and both gelus are x times a gate that rises from 0 to 1.
  Expectation gated(Function function, double x) const {
    if (std::isnan(x) || x == kInfinity) return rounded(x);
    const Format& format = *encoding_.format;
    if (x == -kInfinity) {
      const ActivationLimit limit = declaration_.elementwise->activation_limit;
      Acceptance set =
          allows(limit, ActivationLimit::zero) ? accept(0).with_either_zero(format) : Acceptance{};
      if (allows(limit, ActivationLimit::nan)) set = set | accept(kNan);
      return {set, 0};
    }
    const Format& intermediate = *declaration_.elementwise->intermediate;
    const double exact = real_value(function, {x}).approximate();
    const double roundoff = rounding_error(1, intermediate);
    const bool gate_is_shut = std::fabs(exact) <= std::fabs(x) * roundoff * roundoff;
    const double gate_error = (1.25 * function_error(function)) + rounding_error(7, intermediate);
    const double underflow = x == 0 ? 0 : magnitude_value(intermediate, 1);
    // An approximate tanh need not reach -1.
    const double bound = gate_is_shut && declaration_.elementwise->tanh_ulps == 0
                             ? 2 * std::fabs(exact)
                             : (std::fabs(x) * gate_error) + underflow;
    Expectation expected = computed_between(exact - bound, exact + bound, exact, bound);
    expected.set = expected.set.with_either_zero(format);
    return expected;
  }

 private:
  Acceptance accept(double value) const { return accept_rounded(value, encoding_, declaration_); }
  bool limited() const { return declaration_.elementwise->intermediate_range == IntermediateRange::limited; }

  // The last term covers the float64 steps between the multiprecision value and the interval.
  double function_error(Function function) const {
    const bool is_gated = function == Function::silu || function == Function::gelu_tanh;
    const int of_tanh = function == Function::tanh || is_gated ? declaration_.elementwise->tanh_ulps : 0;
    const int of_division = is_gated ? declaration_.elementwise->division_ulps : 0;
    return (declaration_.elementwise->function_ulps *
            power_of_two(-declaration_.elementwise->intermediate->fraction_bits)) +
           ((of_tanh + of_division) * power_of_two(-kF32.fraction_bits)) + 0x1p-50;
  }

  Expectation computed_between(double low, double high, double exact, double bound) const {
    const Expectation expected{accept_between(low, high, encoding_), exact, bound};
    return limited() && high > max_value(*declaration_.elementwise->intermediate)
               ? expected.or_nonfinite(accept(kInfinity))
               : expected;
  }

  const Encoding& encoding_;
  const Declaration& declaration_;
};

}  // namespace

std::vector<std::string_view> operand_names(Function function) {
  using enum Function;
  if (function == fma) return {"a", "b", "c"};
  if (contains(std::array{add, sub, mul, div, min, max}, function)) return {"a", "b"};
  return {"x"};
}

// Operands have at most 24 bits, so a float64 holds their product. A quotient or a root is either exact or
// further from every rounding boundary than float64's own error.
Expectation expect_elementwise(Function function, const Operands& operands, const Encoding& encoding,
                               const Declaration& declaration) {
  const Rules rules(encoding, declaration);
  const auto [a, b, c] = operands;
  switch (function) {
    case Function::add: return rules.sum(a, b);
    case Function::sub: return rules.sum(a, -b);
    case Function::mul: return rules.rounded(a * b);
    case Function::div: return rules.divided(a / b);
    case Function::sqrt: return rules.divided(std::sqrt(a));
    case Function::fma: return rules.fma(a, b, c);
    case Function::min:
    case Function::max: return rules.extremum(a, b, function);
    case Function::neg: return rules.rounded(-a);
    case Function::abs: return rules.abs(a);
    case Function::relu: return rules.relu(a);
    case Function::rsqrt:
      return a > 0 && std::isfinite(a) ? rules.elementary(function, a) : rules.rounded(1 / std::sqrt(a));
    case Function::exp:
    case Function::tanh: return rules.elementary(function, a);
    case Function::silu:
    case Function::gelu_erf:
    case Function::gelu_tanh: return rules.gated(function, a);
  }
  return {};
}

Reference elementwise_reference(const Problem& problem, const Outputs& /*outputs*/,
                                const Declaration& declaration) {
  const auto function = parse<Function>("operation", problem.op);
  const Encoding encoding = problem.out_encoding();
  std::vector<const Tensor*> inputs;
  for (const std::string_view name : operand_names(function)) {
    const Tensor* input = inputs.emplace_back(&problem.input(name));
    if (const Format& format = input->format();
        !format.is_signed_float() || format.bits() > kMostOperandBits) {
      throw UsageError(
          fmt::format("{} is {}: {} takes FP8, FP6 or FP4 operands", name, format.name, problem.op));
    }
  }

  // Multiprecision is slow, but a function of one operand has only 256 inputs. One task takes all tiles, so
  // that no two threads share this table.
  const auto by_code = std::make_shared<std::array<std::optional<Expectation>, 256>>();
  const auto expect = [=, &declaration](int64_t i) {
    Operands operands{};
    for (size_t which = 0; which < inputs.size(); ++which) operands[which] = inputs[which]->value(i);
    if (inputs.size() > 1) return expect_elementwise(function, operands, encoding, declaration);
    std::optional<Expectation>& known = (*by_code)[inputs[0]->code(i)];
    if (!known) known = expect_elementwise(function, operands, encoding, declaration);
    return *known;
  };
  const auto describe = [inputs](int64_t i) {
    std::vector<Element> elements;
    elements.reserve(inputs.size());
    for (const Tensor* input : inputs) elements.push_back(element_of(*input, i));
    return elements;
  };
  OutputReference out = pointwise(*problem.find_output("out"), encoding, {expect, describe});
  out.tiles_per_task = INT64_MAX;
  return Reference::of([out] { return Way{.outputs = {out}}; });
}

}  // namespace fpconform
