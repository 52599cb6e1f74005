#include "diagnosis/causes/failure.h"

#include <cmath>

namespace fpconform {
namespace {

// This is the work of rounding one exact value and comparing it with an output.
constexpr double kWorkOfRounding = 30;

// A verdict that is merely wide still tells one mistake from another. One that would pass zeros does not.
bool is_telling_pass(const std::optional<Verdict>& verdict) {
  return verdict && !verdict->failed() && !verdict->strength.mostly_accepts_zero() &&
         !verdict->strength.is_mostly_unjudged();
}

}  // namespace

Failure::Failure(const Slice& failed, Declaration declared, Budget& shared, const Verdict* known)
    : slice(failed),
      problem(failed.problem),
      outputs(failed.outputs),
      out(output(outputs, "out").tensor),
      declaration(std::move(declared)),
      budget(shared),
      costs(costs_of(problem, declaration)),
      verdict(known == nullptr ? judge(problem, outputs, declaration) : *known),
      expected(expectations(problem, outputs, declaration)),
      is_wrong_(wrong_elements(out, expected)) {
  budget.charge(costs.examining);
  if (known == nullptr && verdict.wrong == 0)
    budget.charge(costs.proof + (declaration.sums == SumCheck::bounded ? costs.sharp : 0));
  const auto first_wrong = std::ranges::find(is_wrong_, true);
  options = {.runs_sharp_tests = verdict.wrong == 0,
             .stops_at_first_wrong = true,
             .likely_wrong = first_wrong == is_wrong_.end() ? 0 : first_wrong - is_wrong_.begin()};
  only_out_is_wrong = std::count(first_wrong, is_wrong_.end(), true) == verdict.wrong;
}

ErrorAnalysis& Failure::analysis() {
  if (analysis_) return *analysis_;
  const Output* const chosen = find_output(outputs, "scale");
  // A wrong scale spoils its elements, and not the reverse.
  if (chosen != nullptr && !only_out_is_wrong) {
    expected_scales_ = expectations(problem, outputs, declaration, "scale");
    if (contains(wrong_elements(chosen->tensor, expected_scales_), true))
      return analysis_.emplace(problem, chosen->tensor, expected_scales_, nullptr);
  }
  return analysis_.emplace(problem, out, expected,
                           chosen == nullptr ? problem.find_input("scale") : &chosen->tensor);
}

bool Failure::each_wrong(const std::function<bool(int64_t)>& holds) const {
  for (int64_t i = 0; i < out.size(); ++i) {
    if (is_wrong(i) && !holds(i)) return false;
  }
  return true;
}

bool Failure::fits_any_nan() const {
  if (nans_are_evidence) return false;
  const auto [known, is_new] = is_all_nan_.try_emplace(options.ignored, true);
  bool& is_all_nan = known->second;
  for (int64_t i = 0; is_new && is_all_nan && i < out.size(); ++i)
    is_all_nan = out.format().is_nan(out.code(i)) || (options.ignored != nullptr && (*options.ignored)[i]);
  return is_all_nan;
}

bool Failure::is_right_for(const Problem& other, const Outputs& relabelled) const {
  if (fits_any_nan()) return false;
  const std::optional<Verdict> tried = budget.verdict_on(other, relabelled, declaration, options, costs);
  if (!tried || !is_telling_pass(tried)) return false;
  // After an overflow no one value is right, and yet a mistake that foresees the overflow says much.
  int64_t foreseen = tried->strength.pinned;
  for (int64_t i = 0; i < out.size(); ++i)
    foreseen += is_wrong(i) && !out.format().is_finite(out.code(i)) ? 1 : 0;
  return 2 * foreseen >= verdict.strength.pinned;
}

bool Failure::is_right_under(const Declaration& other) const {
  return is_telling_pass(budget.verdict_on(problem, outputs, other, options, costs));
}

bool Failure::is_rounded_by(const std::function<Code(double)>& rounding) const {
  const Format& format = out.format();
  const auto fits_at = [&](int64_t i) {
    const Expectation& due = expected[i];
    const Code got = out.code(i);
    const Code predicted = rounding(due.exact);
    if (got == predicted || (format.is_nan(got) && format.is_nan(predicted))) return true;
    // A right output refutes the mistake only where that had to make it wrong.
    if (!is_wrong(i))
      return due.bound != 0 || !due.set.is_pinned(format) || due.set.contains(format, predicted);
    return due.bound != 0 && std::isfinite(due.bound) && format.is_valid(got) &&
           decode(format, rounding(due.exact - due.bound)) <= decode(format, got) &&
           decode(format, got) <= decode(format, rounding(due.exact + due.bound));
  };
  if (!only_out_is_wrong || !fits_at(options.likely_wrong) || !budget.spend(0)) return false;
  int64_t fitting = 0;
  while (fitting < out.size() && fits_at(fitting)) ++fitting;
  budget.charge(kWorkOfRounding * static_cast<double>(fitting));
  return fitting == out.size();
}

std::optional<Slice> worst_subproblem(const Failure& failure) {
  std::optional<Slice> worst;
  int64_t most = 0;
  for_each_subproblem(failure.problem, [&](const Subproblem& each) {
    const TensorSpec& out = *each.problem.find_output("out");
    int64_t wrong = 0;
    for (int64_t i = 0, size = out.size(); i < size; ++i)
      wrong += failure.is_wrong(each.index_in_whole(out, i)) ? 1 : 0;
    if (wrong > most) worst = slice_of(each, failure.outputs);
    most = std::max(most, wrong);
    return true;
  });
  return worst;
}

}  // namespace fpconform
