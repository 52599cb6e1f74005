// The known mistakes in a quantizer's scales, and in what a fused quantizer computes before it quantizes.

#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "framework/keys/quantizer.h"
#include "references/quantize/quantize.h"

namespace fpconform::causes {
namespace {

// Two scales are the same within this ratio, which allows for a few roundings in f32.
constexpr double kSameScale = 0x1p-21;

// The scales that a quantizer chose, beside the blocks from which it chose them.
class ChosenScales {
 public:
  // Says whether a faulty maximum sees an element, given its place in the block and the magnitude that the
  // kernel's scale stands for.
  using Sees = std::function<bool(double value, int64_t row, int64_t column, double chosen)>;

  ChosenScales(const Failure& failure, ScaleRule rule)
      : got_(output(failure.outputs, "scale").tensor),
        expected_(expectations(failure.problem, failure.outputs, failure.declaration, "scale")),
        is_wrong_(wrong_elements(got_, expected_)),
        x_(find_operation(failure.problem.op).quantized_values(failure.problem)),
        block_(failure.problem.block("block")),
        element_(failure.out.format()),
        rule_(rule) {}

  // Returns true if such a maximum gives every scale that can tell, and a wrong one is among them.
  // A maximum that is kept in `format` is rounded to it.
  bool follow(const Sees& sees, const Format& format = kF32) const {
    bool explains_some = false;
    for (const bool is_wrong : {true, false}) {
      for (int64_t i = 0; i < std::ssize(expected_); ++i) {
        const std::optional<bool> fits = is_wrong_[i] == is_wrong ? fits_at(i, sees, format) : std::nullopt;
        if (fits == false) return false;
        explains_some = explains_some || fits.has_value();
      }
      if (!explains_some) return false;
    }
    return true;
  }

 private:
  // Returns nothing for a block whose scale is special or subnormal, or of which the maximum sees nothing.
  std::optional<bool> fits_at(int64_t index, const Sees& sees, const Format& format) const {
    const TensorSpec& spec = x_.spec();
    const Position at = position_in(got_.spec(), index);
    const Position corner{at.item, at.row * block_.rows, at.column * block_.columns};
    const Expectation& due = expected_[index];
    const double got = value_or_nan(got_, index);
    const double tolerance = kSameScale + (due.bound / due.exact);
    const double chosen = got * max_value(element_) * (1 + tolerance);
    double largest = 0;
    double largest_seen = 0;
    for (int64_t row = 0; row < std::min(block_.rows, spec.rows() - corner.row); ++row) {
      for (int64_t column = 0; column < std::min(block_.columns, spec.columns() - corner.column); ++column) {
        const double value = x_.value(index_in(spec, corner) + (row * spec.columns()) + column);
        if (!std::isfinite(value)) return std::nullopt;
        largest = std::max(largest, std::fabs(value));
        if (sees(value, row, column, chosen)) largest_seen = std::max(largest_seen, std::fabs(value));
      }
    }
    if (&format != &kF32) largest_seen = round_to(largest_seen, format);
    const double predicted = rule_ == ScaleRule::amax
                                 ? due.exact * largest_seen / largest
                                 : power_of_two(mx_scale_exponent(largest_seen, element_, rule_));
    if (largest_seen == 0 || !(predicted > power_of_two(got_.format().min_exponent()))) return std::nullopt;
    return largest_seen == largest ? !is_wrong_[index] : std::fabs(got - predicted) <= tolerance * predicted;
  }

  const Tensor& got_;
  std::vector<Expectation> expected_;
  std::vector<bool> is_wrong_;
  Tensor x_;  // It has the values that are quantized, in the order of `out`.
  Block block_;
  const Format& element_;
  ScaleRule rule_;
};

}  // namespace

bool is_fused(const Problem& problem) {
  return problem.op == "rmsnorm-quantize" || problem.op == "silu-mul-quantize";
}

Match maximum_of_some(const Failure& failure) {
  if (find_output(failure.outputs, "scale") == nullptr || failure.only_out_is_wrong) return std::nullopt;
  const auto rule = parse<ScaleRule>("scale_rule", failure.problem.attribute("scale_rule"));
  if (rule == ScaleRule::range || !failure.budget.spend(failure.costs.examining / 2)) return std::nullopt;
  const ChosenScales scales(failure, rule);
  if (scales.follow([](double value, int64_t, int64_t, double) { return value > 0; }))
    return "the maximum for a scale is taken without the absolute value";
  const Block block = failure.problem.block("block");
  for (const bool along_rows : {false, true}) {
    const int64_t extent = along_rows ? block.rows : block.columns;
    std::vector<int64_t> ends;
    for (int64_t tile = 1; tile < extent; tile *= 2)
      ends.insert(ends.end(), {(extent - 1) / tile * tile, tile});
    for (const int64_t end : ends) {
      if (scales.follow(
              [=](double, int64_t row, int64_t column, double) { return (along_rows ? row : column) < end; }))
        return fmt::format("the maximum for a scale misses the last {} of its block's {} {}", extent - end,
                           extent, along_rows ? "rows" : "columns");
    }
  }
  // A power of two suits many elements, so only a scale with all its digits shows which element it is from.
  const auto is_within_scale = [](double value, int64_t, int64_t, double chosen) {
    return std::fabs(value) <= chosen;
  };
  if (rule != ScaleRule::amax || !scales.follow(is_within_scale)) return std::nullopt;
  return "a scale comes from an element that is not its block's largest";
}

Match narrow_maximum(const Failure& failure) {
  if (find_output(failure.outputs, "scale") == nullptr || failure.only_out_is_wrong) return std::nullopt;
  const auto rule = parse<ScaleRule>("scale_rule", failure.problem.attribute("scale_rule"));
  // Wrong codes would show that the elements themselves were rounded.
  if (rule != ScaleRule::amax || !failure.each_wrong([](int64_t) { return false; }) ||
      !failure.budget.spend(failure.costs.examining / 2))
    return std::nullopt;
  const ChosenScales scales(failure, rule);
  for (const Format* format : {&kBf16, &kF16}) {
    if (scales.follow([](double, int64_t, int64_t, double) { return true; }, *format))
      return fmt::format("the maximum for a scale is rounded to {}", format->name);
  }
  return std::nullopt;
}

Match zero_scale(const Failure& failure) {
  const Output* const scale = find_output(failure.outputs, "scale");
  if (scale == nullptr || !failure.only_out_is_wrong) return std::nullopt;
  const TensorSpec& spec = failure.out.spec();
  const Block block = failure.problem.block("block");
  const auto is_zero_by_zero = [&](int64_t i) {
    return std::isnan(failure.out.value(i)) &&
           scale->tensor.value(block.scale_index(spec, i / spec.columns(), i % spec.columns())) == 0;
  };
  return failure.each_wrong(is_zero_by_zero) ? "a block gets the scale 0, and its zeros are divided by that"
                                             : Match();
}

Match other_scale_rule(const Failure& failure) {
  const Output* const scale = find_output(failure.outputs, "scale");
  if (scale == nullptr || &scale->tensor.format() != &kE8m0) return std::nullopt;
  Problem other = failure.problem;
  for (const char* rule : {"floor", "ceil", "rceil", "even"}) {
    other.attributes["scale_rule"] = rule;
    if (failure.is_right_for(other))
      return fmt::format("the scales follow the rule {}, not {}", rule,
                         failure.problem.attribute("scale_rule"));
  }
  return std::nullopt;
}

Match wrong_epsilon(const Failure& failure) {
  Variants edits{{"{} is left out", filled_with(0x1p-120)}};
  for (const double usual : {1e-5, 1e-6, 1e-8, 1e-12})
    edits.emplace_back(fmt::format("{{}} is always {}", usual),
                       mapping([=](double) { return round_to(usual, kF32); }));
  return first_fitting(failure, {"epsilon"}, edits);
}

Match wrong_weight(const Failure& failure) {
  const Match match =
      first_fitting(failure, {"weight"},
                    {{"{} is not applied", filled_with(1)},
                     {"1 is added to {}, as in Gemma", mapping([](double value) { return 1 + value; })}});
  return match ? match : slipped(failure, {"weight"}, 0, "column");
}

Match wrong_halves(const Failure& failure) {
  const int64_t half = failure.out.spec().columns();
  if (failure.problem.input("x").size() == failure.out.size()) return std::nullopt;
  return first_fitting(failure, {"x"},
                       {{"the gate is taken from the second half of {}",
                         moving(0, [=](int64_t at) { return (at + half) % (2 * half); })},
                        {"the gates and what they multiply are taken to alternate in {}",
                         moving(0, [=](int64_t at) { return (at % half * 2) + (at / half); })}});
}

Match other_fused_roundings(const Failure& failure) {
  Declaration other = failure.declaration;
  other.quantizer->fused_roundings = FusedRoundings::any;
  other.quantizer->residual_sum = ResidualSum::any;
  return failure.is_right_under(other)
             ? "the steps are rounded in another way than fused_roundings and residual_sum declare"
             : Match();
}

}  // namespace fpconform::causes
