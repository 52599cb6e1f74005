#include "references/elementwise/flags.h"

#include <cmath>

#include "framework/keys/elementwise.h"

namespace fpconform {
namespace {

bool is_zero_times_infinity(double a, double b) {
  return (a == 0 && std::isinf(b)) || (std::isinf(a) && b == 0);
}

}  // namespace

std::string why_no_flags(Function function, const Declaration& declaration) {
  if (!is_ieee_operation(function)) return "IEEE 754 requires no operation " + std::string(name_of(function));
  const bool divides = function == Function::div || function == Function::sqrt;
  return divides && declaration.elementwise->division_ulps != 0 ? "division is declared to be approximate"
                                                                : "";
}

ExpectedFlags expect_elementwise_flags(Function function, std::span<const CodedOperand> operands,
                                       double exact, const Encoding& encoding, Tininess tininess) {
  Operands values{};
  ExpectedFlags of_operands;
  bool has_nan = false;
  for (size_t which = 0; which < operands.size(); ++which) {
    const auto [format, code] = operands[which];
    values[which] = decode(*format, code);
    has_nan = has_nan || std::isnan(values[which]);
    of_operands = of_operands | operand_flags(*format, code);
  }
  const auto [a, b, c] = values;
  ExpectedFlags flags = rounding_flags(exact, encoding, tininess);
  // These two only change a sign, and so are quiet even on a signalling NaN. A conversion after them is not.
  if (function == Function::neg || function == Function::abs)
    return operands[0].format == encoding.format ? flags : flags.or_else(flags | of_operands);
  // Either operand may be the result.
  if (has_nan && (function == Function::min || function == Function::max))
    flags = flags.or_else(rounding_flags(kNan, encoding, tininess));
  if (!has_nan && std::isnan(exact)) flags = flags | ExpectedFlags{kInvalid};
  // IEEE 754 leaves it to the implementation whether this is invalid beside a quiet NaN.
  if (function == Function::fma && std::isnan(c) && is_zero_times_infinity(a, b))
    flags = flags | ExpectedFlags{kInvalid, kInvalid};
  if (function == Function::div && b == 0 && a != 0 && std::isfinite(a))
    flags = flags | ExpectedFlags{kDivideByZero};
  return flags | of_operands;
}

FlagReference elementwise_flags(const Problem& problem, const Declaration& declaration) {
  const auto function = parse<Function>("operation", problem.op);
  if (std::string why = why_no_flags(function, declaration); !why.empty())
    return {.why_none = std::move(why)};
  return {[function, &problem, &declaration](Tininess tininess) -> FlagRule {
    std::vector<const Tensor*> inputs;
    for (const std::string_view name : operand_names(function)) inputs.push_back(&problem.input(name));
    return [=, &declaration, encoding = problem.out_encoding()](int64_t i) {
      std::array<CodedOperand, 3> operands{};
      Operands values{};
      for (size_t which = 0; which < inputs.size(); ++which) {
        operands[which] = {&inputs[which]->format(), inputs[which]->code(i)};
        values[which] = inputs[which]->value(i);
      }
      return expect_elementwise_flags(function, std::span(operands).first(inputs.size()),
                                      expect_elementwise(function, values, encoding, declaration).exact,
                                      encoding, tininess);
    };
  }};
}

}  // namespace fpconform
