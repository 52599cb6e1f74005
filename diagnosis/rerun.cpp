#include "diagnosis/rerun.h"

#include <cmath>
#include <numeric>

#include "cases/hazards/roles.h"
#include "engine/run/memory_reservation.h"
#include "engine/run/run_case.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// These give ten comparisons of launches with the same filler. A race that changes the outputs in half of
// them is missed once in a thousand times.
constexpr int kLaunchesForRace = 12;

// The error must be a large share of the largest exact value, which no lost precision is.
bool has_gross_error(const Tensor& got, std::span<const Expectation> expected) {
  constexpr double kGross = 0.125;
  double largest = 0;
  for (const Expectation& each : expected)
    largest = std::isfinite(each.exact) ? std::max(largest, std::fabs(each.exact)) : largest;
  for (int64_t i = 0; i < got.size(); ++i) {
    if (expected[i].unjudged < Unjudged::always && !expected[i].set.contains(got.format(), got.code(i)) &&
        !(std::fabs(got.value(i) - expected[i].exact) <= kGross * largest))
      return true;
  }
  return false;
}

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

bool Rerun::is_about_right_near_one(Problem problem) const {
  for (Tensor& input : problem.inputs) {
    const hazards::Factor factor({&input});
    if (input.format().kind == FormatKind::floating && factor.largest() > 0)
      factor.shift(-leading_bit(factor.largest()));
  }
  const Trial trial = launch(problem, 1);
  if (trial.reply.outcome != Outcome::ok) return false;
  return !trial.verdict.failed() || std::ranges::none_of(trial.outputs, [&](const Output& each) {
    return has_gross_error(each.tensor,
                           expectations(problem, trial.outputs, trial.declaration, each.tensor.spec().name));
  });
}

// A race would not follow the order of the calls in each of several rounds.
bool Rerun::depends_on_earlier_call(const Problem& problem) const {
  constexpr int kRounds = 3;
  if (result_.failed_part == 0 || test.large) return false;
  const Problem earlier = problem_for(test, subject.seed, result_.failed_part - 1, subject.backend);
  for (int round = 0; round < kRounds; ++round) {
    launch(earlier, 1);
    if (!launch(problem, 1).verdict.failed() || launch(problem).verdict.failed()) return false;
  }
  return true;
}

CauseId Rerun::confirmed(CauseId evident, const std::function<Problem()>& problem) const {
  return evident.has(kMayBeStrides) && is_right_without_padding(problem()) ? CauseId("strides") : evident;
}

std::optional<CauseId> Rerun::cause_by_experiment(const Problem& problem, const Trial& trial) const {
  if ((!trial.verdict.failed() || trial.varies) && depends_on_earlier_call(problem))
    return CauseId("earlier-call");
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
