#include "diagnosis/examination.h"

#include <fmt/format.h>

#include <utility>

#include "framework/keys/matmul.h"

namespace fpconform {
namespace {

// Measuring the wide slice may take a quarter of a budget's fixed work, and the narrow one an eighth of that.
constexpr double kMostWorkOfWide = 2.5e8;
constexpr double kMostWorkOfNarrow = kMostWorkOfWide / 8;
// A search makes some two hundred guesses on the narrow slice, which together take a fifth of that work.
constexpr double kMostWorkOfGuess = 1e6;
// A budget also grows by two passes, and this many of them may go into measuring the whole.
constexpr double kPassesForWhole = 1.5;
// The search in the two slices leaves the rest of the budget for trying its cause elsewhere. Within its
// share, the narrow slice leaves the rest to the wide one.
constexpr double kShareOfSlices = 0.8;
constexpr double kShareOfNarrow = 0.6;

bool has_enough_wrong(const Failure& failure) {
  return failure.verdict.wrong >= kLeastWrongOutputs || failure.verdict.rests_on_sharp_tests();
}

// A slice would lack some of the rows from which the kernel chose a scale for its activations.
bool has_inseparable_rows(const Problem& problem, const Declaration& declaration) {
  const Activations& activations = declaration.matmul->activations;
  return activations.span_rows() && activations.apply_to(problem);
}

}  // namespace

std::optional<Slice> Examination::narrow_slice(const Slice& outer, const OutputPlace& focus) const {
  if (has_inseparable_rows(whole.problem, declaration)) return std::nullopt;
  return zoom_in(outer, focus, [&](const Problem& problem) {
    const Costs costs = costs_of(problem, declaration);
    return costs.refuting <= kMostWorkOfGuess && std::max(costs.examining, costs.sharp) <= kMostWorkOfNarrow;
  });
}

Failure* Examination::wide() {
  if (std::exchange(is_cut_, true)) return wide_ ? &*wide_ : nullptr;
  const std::optional<OutputPlace> focus = first_wrong_place(verdict);
  const Costs costs = costs_of(whole.problem, declaration);
  if (focus && !has_inseparable_rows(whole.problem, declaration) &&
      costs.examining > kMostWorkOfWide + (kPassesForWhole * costs.proof)) {
    wide_slice_ = zoom_in(whole, *focus, [&](const Problem& problem) {
      return costs_of(problem, declaration).examining <= kMostWorkOfWide;
    });
  }
  const Slice& slice = wide_slice_ ? *wide_slice_ : whole;
  if (costs_of(slice.problem, declaration).examining > budget.unspent()) return nullptr;
  Failure& failure = wide_.emplace(slice, declaration, budget, wide_slice_ ? nullptr : &verdict);
  if (focus) narrow_slice_ = narrow_slice(slice, slice.focus.value_or(*focus));
  if (narrow_slice_) narrow_.emplace(*narrow_slice_, declaration, budget);
  return &failure;
}

Failure* Examination::narrowest_failing() {
  for (Failure* const each : {narrow(), wide()}) {
    if (each != nullptr && each->verdict.failed()) return each;
  }
  return nullptr;
}

Explanations Examination::fits() {
  explained_ = wide();
  return explained_ == nullptr ? Explanations() : explained_->analysis().fits();
}

Explanations Examination::causes(const Search& search) {
  explained_ = wide();
  if (explained_ == nullptr) {
    budget.spend(kInfinity);  // The refusal makes the report say that the search was cut short.
    return {};
  }
  const Budget::Share share(budget, wide_slice_ || narrow_slice_ ? kShareOfSlices : 1);
  Explanations nearby;
  if (narrow_) {
    const Budget::Share of_narrow(budget, kShareOfNarrow);
    nearby = causes_of(*narrow_, search);
  }
  Explanations found = causes_in_wide(*explained_, nearby, search);
  // A known mistake that the wide slice does not confirm is still true of the narrow one.
  if (!found.empty() || nearby.empty() || nearby.front().share || !narrow_ || !has_enough_wrong(*narrow_))
    return found;
  explained_ = &*narrow_;
  return nearby;
}

Explanations Examination::causes_in_wide(Failure& failure, const Explanations& nearby, const Search& search) {
  // A sharp test may need more outputs than the wide slice has, and their errors can still be fitted.
  if (!failure.verdict.failed()) return fits();
  if (!narrow_) return causes_of(failure, search);
  Explanations found;
  if (!nearby.empty() && !nearby.front().share) {
    const Search confirming{ids_of(nearby), search.tries_sizes, search.nans_are_evidence};
    found = causes_of(failure, confirming);
    if (std::ranges::any_of(ids_of(found), [&](CauseId each) { return confirming.admits(each); }))
      return found;
  }
  // A mistake in an index may show only in the wide slice, unless that has no other wrong output.
  if (narrow_->verdict.failed() && !has_enough_wrong(failure) &&
      failure.verdict.wrong <= narrow_->verdict.wrong)
    return found;
  // A specific fit, such as zeros or one factor, leaves a second search nothing to add to the first.
  found = fits();
  return !found.empty() && !found.front().is_flexible ? found : causes_of(failure, search);
}

Assessment Examination::assess(Explanations fitting, const Search& search) {
  if (wide() == nullptr) return {};
  Failure& failure = explained_ == nullptr ? *wide() : *explained_;
  Assessment assessment = failure.analysis().assess(std::move(fitting));
  assessment.place = failure.slice.place();
  assessment.support = failure.verdict.rests_on_sharp_tests() ? failure.out.size() : failure.verdict.wrong;
  const bool is_whole = &failure.slice == &whole;
  if (!is_whole && verdict.wrong > 0) {
    assessment.has_too_few_wrong = assessment.has_too_few_wrong && verdict.wrong < kLeastWrongOutputs;
    assessment.facts.push_back(
        fmt::format("this is the part that was examined: it holds {} of the {} wrong outputs",
                    failure.verdict.wrong, verdict.wrong));
  }
  if (std::ranges::any_of(failure.slice.origin, [](int64_t first) { return first != 0; }))
    assessment.facts.push_back(fmt::format(
        "other places in this report's cause and measures count from the start of {}", assessment.place));
  const bool has_all_wrong = verdict.wrong > 0 && failure.verdict.wrong == verdict.wrong;
  if (!is_whole && !has_all_wrong && !assessment.fitting.empty())
    assessment.elsewhere = try_elsewhere({ids_of(assessment.fitting), search.tries_sizes});
  return assessment;
}

// The far end and the middle of the output tell whether a cause is that of one place.
std::vector<std::string> Examination::try_elsewhere(const Search& search) const {
  std::vector<std::string> sentences;
  for (const int64_t halves : {2, 1}) {
    OutputPlace place{"out", whole.problem.find_output("out")->shape};
    for (int64_t& at : place.position) at = (at - 1) * halves / 2;
    if (!budget.spend(static_cast<double>(size_of(whole.problem)))) break;
    const std::optional<Slice> slice = narrow_slice(whole, place);
    if (!slice || costs_of(slice->problem, declaration).examining > budget.left()) break;
    Failure failure(*slice, declaration, budget);
    const char* const otherwise =
        failure.verdict.failed() ? "was not found in the wrong outputs of" : "does not show in";
    sentences.push_back(
        fmt::format("this cause {} {}", confirms(failure, search) ? "also fits" : otherwise, slice->place()));
  }
  return sentences;
}

}  // namespace fpconform
