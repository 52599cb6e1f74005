// The mistakes that show only where an intermediate is far from 1.

#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "operations/intermediates.h"

namespace fpconform::causes {
namespace {

// A kernel's own intermediate has errors, so sizes this close to a limit may lie on either side.
constexpr double kMarginOfLimit = 1.02;

// The outputs of a problem without subproblems, as a test of range sees them.
class RangeEvidence {
 public:
  explicit RangeEvidence(const Failure& failure) : wrong_(static_cast<size_t>(failure.out.size())) {
    const std::vector<bool> spoilt = under_wrong_scales(failure);
    // A sum of squares that overflows leaves zeros and a wrong scale. Other zeros are those of an underflow.
    const bool has_divisor = failure.problem.find_input("weight") != nullptr;
    for (int64_t i = 0; i < failure.out.size(); ++i) {
      const double value = failure.out.value(i);
      wrong_[i] = failure.is_wrong(i) || spoilt[i];
      is_telling_.push_back(wrong_[i] || (failure.expected[i].unjudged == Unjudged::never && value != 0 &&
                                          std::isfinite(value)));
      if (!wrong_[i]) continue;
      ++count_;
      has_nonfinite_ = has_nonfinite_ || !std::isfinite(value);
      has_overflowed_ = has_overflowed_ &&
                        (spoilt[i] ? has_divisor : !(std::fabs(value) < max_value(failure.out.format())));
      has_collapsed_ = has_collapsed_ && (value == 0 || !std::isfinite(value));
    }
  }

  // Returns true if every wrong output is NaN, infinite or zero.
  bool has_collapsed() const { return count_ > 0 && has_collapsed_; }
  // Returns true if some wrong output is not finite, or all are saturated.
  bool looks_like_overflow() const { return has_nonfinite_ || (count_ > 0 && has_overflowed_); }

  // Returns true if each wrong output may be past the limit, and hardly a right one must be.
  template <class Certain, class Possible>
  bool fits(double limit, Certain certain, Possible possible) const {
    int64_t spared = 0;
    int64_t at_risk = 0;
    for (int64_t i = 0; i < std::ssize(wrong_); ++i) {
      if (wrong_[i] && possible(i) * kMarginOfLimit < limit) return false;
      spared += !wrong_[i] && is_telling_[i] && certain(i) > limit * kMarginOfLimit ? 1 : 0;
      at_risk += is_telling_[i] && certain(i) > 0 && possible(i) > limit ? 1 : 0;
    }
    // A limit that nearly all right outputs may be past too does not say why these few are wrong.
    return count_ > 0 && 8 * spared <= count_ && at_risk <= 8 * count_;
  }

  // Returns true if enough outputs are right to show where the limit lies.
  bool has_right_outputs() const {
    return std::ranges::count(is_telling_, true) - count_ >= kLeastWrongOutputs;
  }

 private:
  // A quantizer's elements are judged under the scale that it chose, however wrong that is.
  static std::vector<bool> under_wrong_scales(const Failure& failure) {
    std::vector<bool> spoilt(static_cast<size_t>(failure.out.size()));
    const Output* const scales = find_output(failure.outputs, "scale");
    if (scales == nullptr || failure.only_out_is_wrong) return spoilt;
    const std::vector<bool> wrong = wrong_elements(
        scales->tensor, expectations(failure.problem, failure.outputs, failure.declaration, "scale"));
    const TensorSpec& out = failure.out.spec();
    const Block block = failure.problem.block("block");
    for (int64_t i = 0; i < failure.out.size(); ++i)
      spoilt[i] = wrong[block.scale_index(out, i / out.columns(), i % out.columns())];
    return spoilt;
  }

  std::vector<bool> wrong_;
  std::vector<bool> is_telling_;  // a right zero or NaN would be so after an overflow too
  int64_t count_ = 0;
  bool has_collapsed_ = true;
  bool has_overflowed_ = true;
  bool has_nonfinite_ = false;
};

// Each output costs a few operations for each of its terms, and many more to note its sizes.
double work_of_intermediates(const Failure& failure) {
  const Tensor* const keys = failure.problem.find_input("k");
  int64_t terms = keys == nullptr ? 1 : keys->spec().rows();
  if (sums_along_k(failure.problem)) terms = failure.problem.input("a").spec().columns();
  return static_cast<double>(failure.out.size() * (200 + (4 * terms)));
}

Match overflow_in_plain_problem(const Failure& failure) {
  constexpr size_t kMostNamed = 3;
  constexpr double kMostWorkOnFiniteOutputs = 4e6;
  const RangeEvidence evidence(failure);
  // Finite outputs are what saturation leaves, but so do many other mistakes.
  const double work = work_of_intermediates(failure);
  const bool looks_like_overflow = evidence.looks_like_overflow();
  const bool may_have_saturated = find_operation(failure.problem.op).uses_accumulator &&
                                  !evidence.has_collapsed() && evidence.has_right_outputs() &&
                                  work <= kMostWorkOnFiniteOutputs;
  if (!looks_like_overflow && !may_have_saturated) return std::nullopt;
  if (!failure.budget.spend(work)) return std::nullopt;
  const std::vector<Intermediate> all = intermediates_of(failure.problem);
  Names names;
  double largest = 0;
  // Those that must have overflowed come before those that may have, in some order of summation.
  for (const bool is_certain : {true, false}) {
    for (const Intermediate& each : all) {
      const std::vector<float>& reach = is_certain ? each.certain : each.possible;
      if (names.size() == kMostNamed || contains(names, each.name) || (!is_certain && !looks_like_overflow) ||
          !evidence.fits(
              max_value(kF16), [&](int64_t i) { return each.certain[i]; },
              [&](int64_t i) { return reach[i]; }))
        continue;
      if (names.empty()) largest = std::ranges::max(reach);
      names.push_back(each.name);
    }
  }
  if (names.empty()) return std::nullopt;
  const Names others(names.begin() + 1, names.end());
  return fmt::format(
      "{} overflows f16: it can reach {:.3g}, and the outputs are wrong where it is above 65504{}",
      names.front(), largest, others.empty() ? "" : ". The same is true of " + join(others, ", and of "));
}

Match far_logits_in_plain_problem(const Failure& failure) {
  // Beyond the first, an exponential leaves f32. No kernel takes less than the second for minus infinity.
  constexpr double kRangeOfExp = 80;
  constexpr double kLeastStandIn = 5000;
  if (!failure.budget.spend(work_of_intermediates(failure) / 4)) return std::nullopt;
  const RangeEvidence evidence(failure);
  const std::vector<double> tops = largest_logits(failure.problem);
  const auto beyond = [&](double sign, double limit) {
    const auto distance = [&](int64_t i) {
      const double top = tops[i / failure.out.spec().columns()];
      return std::isfinite(top) ? sign * top : 0;
    };
    // The limit is not known, so a right output tells nothing.
    return evidence.fits(limit, [](int64_t) { return 0.0; }, distance);
  };
  if (beyond(-1, evidence.has_collapsed() ? kRangeOfExp : kLeastStandIn)) {
    return "the outputs are wrong where every logit is far below 0: the maximum starts at a finite number, "
           "is not "
           "subtracted, or hidden keys get a finite logit";
  }
  const bool has_cap = failure.problem.find_input("softcap") != nullptr;
  if (evidence.has_collapsed() && !has_cap && beyond(1, kRangeOfExp))
    return "the outputs are wrong where a logit is far above 0: an exponential is taken without the maximum";
  return std::nullopt;
}

}  // namespace

Match f16_overflow(const Failure& failure) {
  // A conversion or an elementwise function has no step between its input and its output.
  if (!find_operation(failure.problem.op).uses_accumulator &&
      failure.signature().find_tensor("scale") == nullptr)
    return std::nullopt;
  return on_plain_problem(failure, overflow_in_plain_problem);
}

Match softmax_range(const Failure& failure) { return on_plain_problem(failure, far_logits_in_plain_problem); }

}  // namespace fpconform::causes
