#include "references/convert/convert.h"

#include "framework/error.h"
#include "framework/parallel.h"
#include "references/check/builders.h"
#include "references/convert/stochastic.h"
#include "references/flags/expected_flags.h"
#include "references/numerics/lanes.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

OutputReference converted(const Problem& problem, const Declaration& declaration) {
  const Tensor& x = problem.input("x");
  const Encoding encoding = problem.out_encoding();
  const auto expect_of = [&x, encoding, &declaration](Code input) -> Expectation {
    const double value = decode(x.format(), input);
    const Acceptance set = accept_rounded(value, encoding, declaration);
    // No specification says what a negative value becomes in a format without a sign.
    const bool is_undefined = value < 0 && set == Acceptance::anything(*encoding.format);
    return {set, value, 0, is_undefined ? Unjudged::as_padding : Unjudged::never};
  };
  PointwiseRules rules{.expect = [&x, expect_of](int64_t index) { return expect_of(x.code(index)); },
                       .describe = [&x](int64_t index) { return std::vector{element_of(x, index)}; },
                       .outputs_per_tile = 1 << 20};
  if (!encoding.format->is_integer() && !x.format().is_integer()) {
    rules.bracket = [&x](int64_t index, int64_t count, Brackets& brackets) {
      Run<float> values;
      decode_run(x, index, count, values.data());
      vectorized([&, count] {
        for (int64_t i = 0; i < count; ++i) brackets.set(i, values[i], 0, 0, 0);
      });
      return true;
    };
  }
  if (&x.format() == &kF32) {
    // Within one binade a conversion is a step function. So if the least and the greatest input of a run are
    // on one step, all are.
    rules.extremes = [&x, expect_of](int64_t index, int64_t count) -> std::optional<Extremes> {
      const auto [least, most] = x.counts_from()
                                     ? std::pair(x.code(index), x.code(index + count - 1))
                                     : lanes::extremes(x.bytes().subspan(static_cast<size_t>(4 * index),
                                                                         static_cast<size_t>(4 * count)));
      if (least >> kF32.fraction_bits != most >> kF32.fraction_bits) return std::nullopt;
      return Extremes{expect_of(least), expect_of(most)};
    };
  }
  OutputReference out = pointwise(*problem.find_output("out"), encoding, std::move(rules));
  out.zero_sign = ZeroSign::of_exact;
  return out;
}

}  // namespace

Reference convert_reference(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  if (problem.is_stochastic()) return stochastic_reference(problem, outputs, declaration);
  return Reference::of([&] { return Way{.outputs = {converted(problem, declaration)}}; });
}

FlagReference convert_flags(const Problem& problem, const Declaration& /*declaration*/) {
  return {[&problem](Tininess tininess) -> FlagRule {
    const auto of_value = problem.is_stochastic() ? stochastic_flags : rounding_flags;
    return [&x = problem.input("x"), encoding = problem.out_encoding(), of_value, tininess](int64_t i) {
      return operand_flags(x.format(), x.code(i)) | of_value(x.value(i), encoding, tininess);
    };
  }};
}

void convert_into(const Tensor& x, const Encoding& encoding, Tensor& out) {
  constexpr int64_t kPerTask = 1 << 18;
  const Format& format = *encoding.format;
  const bool in_lanes = &x.format() == &kF32 && format.bytes() == 1 && format.sign_bits != 0 &&
                        encoding.rounding == Rounding::nearest_even;
  const auto code_of = [&](double value) { return rounded_code(value, encoding); };
  const lanes::NarrowFormat narrow{format.fraction_bits, format.min_exponent(),
                                   format.max_code(),    format.sign_mask(),
                                   code_of(-0.0),        {code_of(kInfinity), code_of(-kInfinity)},
                                   code_of(kNan)};
  in_parallel(ceil_div(x.size(), kPerTask), [&](int64_t task) {
    const int64_t first = task * kPerTask;
    const int64_t end = std::min(x.size(), first + kPerTask);
    if (in_lanes) {
      lanes::round_to_narrow(narrow, &x.bytes()[4 * first], &out.bytes()[first], end - first);
    } else {
      for (int64_t i = first; i < end; ++i) out.set_code(i, code_of(x.value(i)));
    }
  });
}

void compute_convert(const Problem& problem, Outputs& outputs) {
  Tensor& out = output(outputs, "out").tensor;
  if (!problem.is_stochastic()) return convert_into(problem.input("x"), problem.out_encoding(), out);
  if (problem.find_input("random") == nullptr)
    throw UsageError(
        "stochastic rounding has one right result only if its bits are given: pass random and random_bits");
  for (int64_t i = 0; i < out.size(); ++i) out.set_code(i, stochastic_code(problem, i));
}

}  // namespace fpconform
