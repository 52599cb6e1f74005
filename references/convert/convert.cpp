#include "references/convert/convert.h"

#include "framework/error.h"
#include "framework/float_environment.h"
#include "framework/parallel.h"
#include "references/convert/stochastic.h"
#include "references/numerics/lanes.h"
#include "references/numerics/rounding.h"
#include "references/numerics/run_check.h"

namespace fpconform {
namespace {

constexpr int64_t kPart = 1 << 20;
constexpr int64_t kLongestRun = 1 << 13;
constexpr int64_t kShortestRun = 16;

class ConvertJudge {
 public:
  ConvertJudge(const Problem& problem, OutputCheck& check, const Declaration& declaration)
      : x_(problem.input("x")),
        encoding_(check.encoding()),
        declaration_(declaration),
        check_(check),
        runs_(check, ZeroSign::of_exact) {}

  void judge(int64_t first, int64_t end) {
    for (; first < end && !check_.is_settled(); first += kLongestRun)
      judge_run(first, std::min(kLongestRun, end - first));
  }

 private:
  Expectation expect(Code input) const {
    const double value = decode(x_.format(), input);
    const Acceptance set = accept_rounded(value, encoding_, declaration_);
    // No specification says what a negative value becomes in a format without a sign.
    const bool is_undefined = value < 0 && set == Acceptance::anything(*encoding_.format);
    return {set, value, 0, is_undefined ? Unjudged::as_padding : Unjudged::never};
  }

  // Within one binade a conversion is a step function. So if the least and the greatest input of a run are on
  // one step, all are. A sweep has such runs, and other data is given up on at once.
  // NOLINTNEXTLINE(misc-no-recursion): it halves its range.
  void judge_run(int64_t first, int64_t count) {
    if (&x_.format() == &kF32 && count >= kShortestRun) {
      const auto [least, most] =
          lanes::extremes(x_.bytes().subspan(static_cast<size_t>(4 * first), static_cast<size_t>(4 * count)));
      if (least >> kF32.fraction_bits == most >> kF32.fraction_bits) {
        if (check_.passes_as_one(first, count, expect(least), expect(most))) return;
        judge_run(first, count / 2);
        judge_run(first + (count / 2), count - (count / 2));
        return;
      }
    }
    RunCheck::Source source{.expect = [&](int64_t at) { return expect(x_.code(first + at)); },
                            .describe = [&](int64_t at) { return std::vector{element_of(x_, first + at)}; }};
    if (!encoding_.format->is_integer() && !x_.format().is_integer()) {
      source.bracket = [&](int64_t at, int64_t length, Brackets& brackets) {
        Run<float> values;
        decode_run(x_, first + at, length, values.data());
        vectorized([&, length] {
          for (int64_t i = 0; i < length; ++i) brackets.set(i, values[i], 0, 0, 0);
        });
      };
    }
    runs_.judge(first, count, source);
  }

  const Tensor& x_;
  Encoding encoding_;
  const Declaration& declaration_;
  OutputCheck& check_;
  RunCheck runs_;
};

}  // namespace

Verdict judge_convert(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const DefaultFloatEnvironment environment;
  if (problem.is_stochastic()) return judge_stochastic(problem, outputs, declaration);
  const Output& out = output(outputs, "out");
  OutputCheck check(out, problem.out_encoding());
  check.in_parts(ceil_div(out.tensor.size(), kPart), [&](int64_t part, OutputCheck& own) {
    ConvertJudge(problem, own, declaration)
        .judge(part * kPart, std::min(out.tensor.size(), (part + 1) * kPart));
  });
  return check.finish();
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
