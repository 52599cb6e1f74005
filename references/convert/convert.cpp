#include "references/convert/convert.h"

#include "framework/error.h"
#include "framework/parallel.h"
#include "references/convert/stochastic.h"
#include "references/numerics/lanes.h"
#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr int64_t kLongestRun = 1 << 13;
constexpr int64_t kShortestRun = 16;

class ConvertJudge {
 public:
  ConvertJudge(const Problem& problem, const Output& out, const Declaration& declaration)
      : x_(problem.input("x")),
        encoding_(problem.out_encoding()),
        declaration_(declaration),
        check_(out, encoding_) {}

  Verdict run() {
    for (int64_t first = 0; first < x_.size(); first += kLongestRun)
      judge_run(first, std::min(kLongestRun, x_.size() - first));
    return check_.finish();
  }

 private:
  Expectation expect(Code input) const {
    const double value = decode(x_.format(), input);
    return {accept_rounded(value, encoding_, declaration_), value};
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
    for (int64_t i = first; i < first + count; ++i)
      check_(i, expect(x_.code(i)), [&] { return std::vector{element_of(x_, i)}; });
  }

  const Tensor& x_;
  Encoding encoding_;
  const Declaration& declaration_;
  OutputCheck check_;
};

}  // namespace

Verdict judge_convert(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  if (problem.is_stochastic()) return judge_stochastic(problem, outputs, declaration);
  return ConvertJudge(problem, output(outputs, "out"), declaration).run();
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
