#include "diagnosis/reproducer.h"

#include <fmt/format.h>

#include <cmath>

#include "diagnosis/causes/search.h"
#include "engine/verify/case_files.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// This is the work of staging one element for a launch, and of reading it back.
constexpr double kWorkOfLaunchedElement = 20;
// Shrinking leaves the rest of the budget to the search for onsets. Within its share, the zeroing of terms
// leaves the rest for the cuts that it makes possible.
constexpr double kShareOfShrinking = 0.7;
constexpr double kShareOfZeroing = 0.75;
// Two errors are alike within this ratio. The roundings of the two outputs differ, and so may the terms that
// the fault acts on.
constexpr double kAlikeWithin = 0.25;

// With zero points, an element of 0 is a term like any other.
bool can_drop_terms(const Problem& problem) {
  const Signature& signature = find_operation(problem.op).signature;
  return signature.sums_along_k() && std::ranges::none_of(problem.inputs, [&](const Tensor& input) {
           return signature.tensor(input.spec().name).purpose == Purpose::zero_point;
         });
}

// Sets some K positions of the operands to zero. Returns nothing if they are zero already.
std::optional<Slice> without_terms(Slice slice, int64_t first, int64_t count) {
  const Signature& signature = find_operation(slice.problem.op).signature;
  bool changed = false;
  for (Tensor& input : slice.problem.inputs) {
    if (signature.tensor(input.spec().name).purpose != Purpose::operand) continue;
    const int64_t depth = input.spec().columns();
    for (int64_t i = 0; i < input.size(); ++i) {
      if (i % depth < first || i % depth >= first + count || input.code(i) == 0) continue;
      input.set_code(i, 0);
      changed = true;
    }
  }
  return changed ? std::optional(std::move(slice)) : std::nullopt;
}

// Returns the number of K positions at which both operands have an element that is not zero.
int64_t live_terms(const Problem& problem) {
  if (!can_drop_terms(problem)) return 0;
  const int64_t depth = extent_of(problem, AxisKind::k);
  std::vector<bool> is_live(static_cast<size_t>(depth), true);
  for (const Tensor* operand : find_operation(problem.op).signature.operands_of(problem)) {
    for (int64_t k = 0; k < depth; ++k) {
      int64_t i = k;
      while (i < operand->size() && operand->value(i) == 0) i += depth;
      if (i >= operand->size()) is_live[k] = false;
    }
  }
  return std::ranges::count(is_live, true);
}

// Returns nothing if the trial got the focus right, or there is no focus.
std::optional<OutputError> error_at_focus(const Slice& slice, const Trial& trial) {
  if (!slice.focus || trial.reply.outcome != Outcome::ok) return std::nullopt;
  const Tensor& got = output(trial.outputs, slice.focus->tensor).tensor;
  const std::vector<Expectation> expected =
      expectations(slice.problem, trial.outputs, trial.declaration, slice.focus->tensor);
  const int64_t index = slice.focus->index_in(got.spec());
  const bool is_known = index < std::ssize(expected);
  if (is_known && expected[index].set.contains(got.format(), got.code(index))) return std::nullopt;
  return OutputError{value_or_nan(got, index), is_known ? expected[index].exact : kNan};
}

// Takes away batch items, rows, columns and terms, within the kernel's limits, while the budget lasts.
class Shrinker {
 public:
  Shrinker(Rerun& rerun, const Assessment& assessment, const Verdict& verdict)
      : rerun_(rerun),
        least_(rerun.problem()),
        budget_(rerun.budget()),
        wanted_{.among = ids_of(assessment.fitting), .nans_are_evidence = has_only_nans(verdict)},
        follows_focus_(!assessment.predicts_outputs()) {}

  Problem run() && {
    // A fit needs many outputs and cannot be seen in a few, so one wrong output is followed in its place.
    if (follows_focus_) {
      const Trial trial = rerun_.launch(least_.problem);
      least_.focus = first_wrong_place(trial.verdict);
      error_ = error_at_focus(least_, trial);
      if (!error_) return std::move(least_.problem);
    }
    const Budget::Share share(budget_, kShareOfShrinking, "shrinking");
    cut_every_axis();
    if (can_drop_terms(least_.problem)) {
      drop_terms();
      cut_every_axis();
    }
    return std::move(least_.problem);
  }

 private:
  bool fails_alike(Slice& slice) const {
    const Problem& problem = slice.problem;
    Trial trial = rerun_.launch(problem);
    const Costs costs = costs_of(problem, trial.declaration);
    budget_.charge(costs.proof);
    if (trial.reply.outcome != Outcome::ok || !trial.verdict.failed()) return false;
    if (const std::optional<CauseId> evident = evident_cause(trial.verdict))
      return contains(wanted_.among, rerun_.confirmed(*evident, [&] { return problem; }));
    if (const std::optional<CauseId> cause = rerun_.cause_by_experiment(problem, trial))
      return contains(wanted_.among, *cause);
    if (error_) {
      budget_.charge(costs.examining / 2);  // It needs the expectations, and measures nothing.
      const std::optional<OutputError> error = error_at_focus(slice, trial);
      return error && error->is_like(*error_);
    }
    slice.outputs = std::move(trial.outputs);
    Failure failure(slice, trial.declaration, budget_, &trial.verdict);
    return confirms(failure, wanted_);
  }

  bool keep(std::optional<Slice> smaller) {
    if (!smaller || rerun_.subject.cancelled || rerun_.subject.is_late()) return false;
    const auto elements = static_cast<double>(size_of(smaller->problem));
    if (!budget_.spend(kWorkOfLaunch + (kWorkOfLaunchedElement * elements)) || !fails_alike(*smaller))
      return false;
    least_ = *std::move(smaller);
    least_.outputs.clear();
    return true;
  }

  void drop_terms() {
    const Budget::Share share(budget_, kShareOfZeroing);
    const int64_t depth = extent_of(least_.problem, AxisKind::k);
    for (int64_t count = power_of_two_up_to(depth - 1); count >= 1; count /= 2) {
      for (int64_t first = 0; first < depth && !budget_.is_closed(); first += count)
        keep(without_terms(least_, first, count));
    }
  }

  void cut_every_axis() {
    const Signature& signature = find_operation(least_.problem.op).signature;
    // A multiple that suits FP4, the narrowest element, suits any other.
    for (const AxisKind axis : {AxisKind::batch, AxisKind::m, AxisKind::n, AxisKind::k})
      cut_axis(axis, rerun_.subject.backend.limits.shapes.multiple(signature, axis, kE2m1));
  }

  // For ever smaller steps, it keeps the first step alone, or else drops the first step, or else the last.
  void cut_axis(AxisKind axis, int64_t multiple) {
    for (int64_t step = multiple * power_of_two_up_to(extent_of(least_.problem, axis) / multiple);
         step >= multiple; step /= 2) {
      const int64_t extent = extent_of(least_.problem, axis);
      if (step >= extent || budget_.is_closed()) continue;
      if (keep(cut(least_, axis, 0, step)) || keep(cut(least_, axis, step, extent - step))) continue;
      if (extent != 2 * step) keep(cut(least_, axis, 0, extent - step));
    }
  }

  Rerun& rerun_;
  Slice least_;
  Budget& budget_;
  Search wanted_;
  bool follows_focus_;
  std::optional<OutputError> error_;  // The focus has this error in the case itself.
};

}  // namespace

bool OutputError::is_like(const OutputError& other) const {
  const auto is_near = [](double a, double b) { return std::fabs((a / b) - 1) <= kAlikeWithin; };
  if (got == other.got || (std::isnan(got) && std::isnan(other.got))) return true;
  return is_near(got - exact, other.got - other.exact) ||
         is_near((got / exact) - 1, (other.got / other.exact) - 1);
}

void add_reproducer(Rerun& rerun, const Assessment& assessment, Result& result) {
  // A sharp test needs its many outputs.
  if (result.verdict.rests_on_sharp_tests() || assessment.has(kNoReproducer)) return;
  const Problem least = Shrinker(rerun, assessment, result.verdict).run();
  const Verdict verdict = rerun.launch(least).verdict;
  if (!verdict.failed()) return;
  std::vector<std::string> shapes;
  for (const Tensor* operand : find_operation(least.op).signature.operands_of(least))
    shapes.push_back(operand->spec().name + " " + bracketed(operand->spec().shape));
  Reproducer& reproducer = result.reproducer.emplace();
  reproducer.shapes = join(shapes, ", ");
  reproducer.terms = live_terms(least);
  if (!verdict.mismatches.empty()) reproducer.example = verdict.mismatches.front();
  if (rerun.subject.reproducer_folder.empty()) return;
  const std::string_view cause =
      assessment.fitting.empty() ? std::string_view(result.cause.id) : assessment.fitting[0].cause.row().id;
  try {
    reproducer.file =
        save_problem(least, fmt::format("{}-{}", least.op, cause), rerun.subject.reproducer_folder);
  } catch (const UsageError& error) {
    result.verdict.notes.push_back(fmt::format("the smallest case was not saved: {}", error.what()));
  }
}

}  // namespace fpconform
