#include "references/grouped/combined.h"

#include <cmath>

#include "framework/keys/matmul.h"
#include "references/grouped/combined_replay.h"
#include "references/grouped/grouped.h"
#include "references/matmul/matmul.h"
#include "references/numerics/output_check.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/real_range.h"
#include "references/sharp/sharp.h"

namespace fpconform {
namespace {

// Returns the problem whose output has an f32 row for each token and slot, before any routing weight.
Problem with_slots_apart(const Problem& problem) {
  Problem apart = problem;
  apart.remove_input("routing_weights");
  const TensorSpec& experts = problem.input("experts").spec();
  apart.outputs.clear();
  apart.add_out({&kF32}, {experts.rows(), experts.columns(), problem.find_output("out")->columns()});
  return apart;
}

std::vector<Expectation> expect_slots(const Problem& apart, Declaration declaration) {
  std::vector<Expectation> expected;
  const Outputs none{{.tensor = Tensor(apart.outputs[0]), .expectations = &expected}};
  declaration.sums = SumCheck::worst_case;
  judge_in_pieces(apart, none, declaration, for_each_group, judge_matmul);
  return expected;
}

class Combination {
 public:
  Combination(const Problem& problem, const Problem& apart, const Declaration& declaration)
      : declaration_(declaration),
        encoding_(problem.out_encoding()),
        narrow_(format_of_expert_rows(encoding_)),
        experts_(problem.input("experts")),
        weights_(problem.find_input("routing_weights")),
        slots_(expect_slots(apart, declaration)),
        columns_(problem.find_output("out")->columns()),
        count_(std::ssize(slots_) / problem.find_output("out")->size()) {}

  Expectation expect(int64_t index) const {
    double exact = 0;
    double size = 0;
    int lowest = kF32.max_exponent();
    bool may_be_nonfinite = false;
    const Format& format = *encoding_.format;
    RealRange sum{0, 0};
    for (int64_t slot = index / columns_ * count_, end = slot + count_; slot < end; ++slot) {
      if (experts_.value(slot) < 0) continue;
      const Expectation& own = slots_[(slot * columns_) + (index % columns_)];
      const double weight = weights_ == nullptr ? 1 : weights_->value(slot);
      // A kernel may skip an expert whose weight is 0.
      const bool may_be_skipped = weight == 0 && !std::isfinite(own.exact + own.bound);
      may_be_nonfinite = may_be_nonfinite || may_be_skipped || (own.set.has_range() && own.set.nan);
      if (may_be_skipped) continue;
      if (own.unjudged == Unjudged::always) return Expectation::anything(format);
      exact += own.exact * weight;
      const RealRange term = term_of(own, weight, may_be_nonfinite);
      sum = sum + term;
      size += term.magnitude();
      for (const double end_point : {term.low, term.high}) {
        if (end_point != 0) lowest = std::min(lowest, term.low == term.high ? lowest_bit(end_point) : -2000);
      }
    }
    const auto with_overflow = [&](const Expectation& expected) {
      return may_be_nonfinite ? expected.or_nonfinite(accept_nonfinite(encoding_, declaration_)) : expected;
    };
    if (!std::isfinite(exact)) return with_overflow({accept_rounded(exact, encoding_, declaration_), exact});
    if (!std::isfinite(size)) return Expectation::anything(format, exact);
    const Format& joined = *declaration_.matmul->split_sums;
    may_be_nonfinite = may_be_nonfinite || size > max_value(joined);
    const bool adds_exactly = count_ == 1 || size == 0 || leading_bit(size) <= lowest + joined.fraction_bits;
    sum = sum.widened(
        adds_exactly ? 0 : size * portable::expm1(static_cast<double>(count_) * rounding_error(1, joined)));
    return with_overflow({accept_between(sum.low, sum.high, encoding_).with_either_zero(format), exact,
                          std::max(exact - sum.low, sum.high - exact)});
  }

 private:
  // The row, its weight and their product may each be rounded to the output's format.
  RealRange term_of(const Expectation& row, double weight, bool& may_overflow) const {
    const auto or_rounded = [&](RealRange range) {
      for (const Format* format : {&kF32, &narrow_}) {
        const RealRange both = range.or_rounded(*format);
        may_overflow = may_overflow || (range.is_finite() && !both.is_finite());
        range = both.is_finite() ? both : range.widened(range.magnitude() * rounding_error(1, *format));
      }
      return range;
    };
    const RealRange value = or_rounded(RealRange{row.exact, row.exact}.widened(row.bound));
    return weights_ == nullptr ? value : or_rounded(value * or_rounded({weight, weight}));
  }

  const Declaration& declaration_;
  Encoding encoding_;
  const Format& narrow_;
  const Tensor& experts_;
  const Tensor* weights_;
  std::vector<Expectation> slots_;
  int64_t columns_;
  int64_t count_;  // the slots that each output adds up
};

}  // namespace

Verdict judge_combined_experts(const Problem& problem, const Output& out, const Declaration& declaration) {
  const Problem apart = with_slots_apart(problem);
  const Combination combination(problem, apart, declaration);
  OutputCheck check(out, problem.out_encoding());
  for (int64_t i = 0; i < out.tensor.size() && !(out.needs_only_first_wrong && check.has_failed()); ++i)
    check(i, combination.expect(i),
          [&] { return describe_routing(problem, i / out.tensor.spec().columns()); });
  Verdict verdict = check.finish();
  if (wants_sharp_tests(verdict, out, declaration))
    add_sharp_tests_of_experts(problem, apart, out, declaration, verdict);
  if (declaration.sums == SumCheck::bit_exact)
    verdict.why_weak =
        "bit-exact sums are demanded, but combined experts have no model: they are only within their bound";
  return verdict;
}

void compute_combined_experts(const Problem& problem, Tensor& out) {
  const Combination combination(problem, with_slots_apart(problem), usual_choices());
  const Encoding encoding = problem.out_encoding();
  for (int64_t i = 0; i < out.size(); ++i)
    out.set_code(i, rounded_code(combination.expect(i).exact, encoding));
}

}  // namespace fpconform
