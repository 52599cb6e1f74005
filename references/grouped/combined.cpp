#include "references/grouped/combined.h"

#include <cmath>

#include "framework/keys/matmul.h"
#include "references/check/builders.h"
#include "references/check/checker.h"
#include "references/grouped/combined_replay.h"
#include "references/grouped/grouped.h"
#include "references/matmul/matmul.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/real_range.h"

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

// Adds up what the reference of the experts' matmuls expects of each slot.
class Combination {
 public:
  Combination(const Problem& problem, const Problem& apart, const Declaration& declaration)
      : declaration_(declaration),
        encoding_(problem.out_encoding()),
        narrow_(format_of_expert_rows(encoding_)),
        experts_(problem.input("experts")),
        weights_(problem.find_input("routing_weights")),
        slots_(expectations_of(grouped_matmul_reference, apart, {}, without_model(declaration))),
        columns_(problem.find_output("out")->columns()),
        count_(slots_in_a_row(problem)) {}

  Expectation expect(int64_t index) const {
    double exact = 0;
    double size = 0;
    int lowest = kF32.max_exponent();
    bool may_be_nonfinite = false;
    const Format& format = *encoding_.format;
    RealRange sum{0, 0};
    for (int64_t slot = index / columns_ * count_, end = slot + count_; slot < end; ++slot) {
      if (experts_.value(slot) < 0) continue;
      const Expectation& row = slots_[(slot * columns_) + (index % columns_)];
      const double weight = weights_ == nullptr ? 1 : weights_->value(slot);
      // A kernel may skip an expert whose weight is 0.
      const bool may_be_skipped = weight == 0 && !std::isfinite(row.exact + row.bound);
      may_be_nonfinite = may_be_nonfinite || may_be_skipped || (row.set.has_range() && row.set.nan);
      if (may_be_skipped) continue;
      if (row.unjudged == Unjudged::always) return Expectation::anything(format);
      exact += row.exact * weight;
      const RealRange term = term_of(row, weight, may_be_nonfinite);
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

// Returns the experts and routing weights on which a row of the output depends.
std::vector<Element> describe_routing(const Problem& problem, int64_t row) {
  constexpr int64_t kMostShown = 4;
  const int64_t slots = slots_in_a_row(problem);
  std::vector<Element> elements;
  for (int64_t slot = row * slots; slot < (row * slots) + std::min(slots, kMostShown); ++slot) {
    for (const char* name : {"experts", "routing_weights"}) {
      if (const Tensor* const tensor = problem.find_input(name))
        elements.push_back(element_of(*tensor, slot));
    }
  }
  return elements;
}

}  // namespace

int64_t slots_in_a_row(const Problem& problem) {
  const TensorSpec& out = *problem.find_output("out");
  return problem.input("experts").size() * out.columns() / out.size();
}

OutputReference combined_experts(const Problem& problem, const Declaration& declaration) {
  const TensorSpec& spec = *problem.find_output("out");
  const auto apart = std::make_shared<const Problem>(with_slots_apart(problem));
  const auto combination = std::make_shared<const Combination>(problem, *apart, declaration);
  OutputReference out =
      pointwise(spec, problem.out_encoding(),
                {.expect = std::bind_front(&Combination::expect, combination),
                 .describe = [&](int64_t index) { return describe_routing(problem, index / spec.columns()); },
                 .keeps_rows = true});
  out.matrix_noun = "token";
  out.replays = [&, apart] { return replayable_experts(problem, *apart, declaration); };
  return out;
}

}  // namespace fpconform
