#include "diagnosis/rerun.h"

#include <numeric>

#include "engine/run/memory_reservation.h"
#include "engine/run/run_case.h"

namespace fpconform {
namespace {

// These give ten comparisons of launches with the same filler. A race that changes the outputs in half of
// them is missed once in a thousand times.
constexpr int kLaunchesForRace = 12;

}  // namespace

Slice Rerun::problem() {
  const MemoryReservation memory(test, subject.executor);
  Slice slice{problem_for(test, subject.seed, result_.failed_part, subject.backend)};
  if (!budget_) budget_.emplace(costs_of(slice.problem, subject.backend.declaration));
  if (!test.large) return slice;
  const ShapeLimits& limits = subject.backend.limits.shapes;
  slice.focus = first_wrong_place(result_.verdict);
  slice = crop(std::move(slice), {{AxisKind::batch, 1},
                                  {AxisKind::m, std::lcm(kLeastSide, limits.m)},
                                  {AxisKind::n, std::lcm(std::lcm(kLeastSide, limits.n), limits.alignment)}});
  slice.focus.reset();
  return slice;
}

Trial Rerun::launch(const Problem& problem, int launches) const {
  Declaration declaration = test.judged_by(subject.backend.declaration);
  // Outputs that break the proven bound are shrunk and explained by that bound alone.
  if (declaration.sums == SumCheck::bounded && !result_.verdict.rests_on_sharp_tests())
    declaration.sums = SumCheck::worst_case;
  return try_problem(subject.executor, problem, declaration, launches, result_.failed_variant);
}

bool Rerun::is_right_without_padding(Problem problem) const {
  if (problem.outputs.front().padding.row == 0) return false;
  for (Tensor& input : problem.inputs) input.set_padding({});
  for (TensorSpec& output : problem.outputs) output.padding = {};
  const Trial dense = launch(problem);
  return dense.reply.outcome == Outcome::ok && !dense.verdict.failed();
}

CauseId Rerun::confirmed(CauseId evident, const std::function<Problem()>& problem) const {
  return evident.has(kMayBeStrides) && is_right_without_padding(problem()) ? CauseId("strides") : evident;
}

std::optional<CauseId> Rerun::cause_by_experiment(const Problem& problem, const Trial& trial) const {
  if (!trial.verdict.failed() || trial.varies_on_same_memory ||
      (trial.varies && launch(problem, kLaunchesForRace).varies_on_same_memory))
    return CauseId("race");
  if (is_right_without_padding(problem)) return CauseId("strides");
  if (trial.varies) return CauseId("reads-stale-memory");
  return std::nullopt;
}

Budget& Rerun::budget() {
  if (!budget_) problem();
  return budget_.value();  // NOLINT(bugprone-unchecked-optional-access): problem() has made it.
}

void Rerun::report_budget(Verdict& verdict) const {
  if (budget_) budget_->report(verdict);
}

}  // namespace fpconform
