// The slices from which large outputs are explained, and the budget of work for that.

#include "diagnosis/slice.h"

#include "cases/random.h"
#include "diagnosis/diagnosis.h"
#include "diagnosis/examination.h"
#include "diagnosis/reproducer.h"
#include "engine/run/selection.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

void add_normal_input(Problem& problem, const std::string& name, const Format& format, Shape shape) {
  Random random(1, name, 0);
  Tensor& tensor = problem.add_input(name, format, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_code(i, rounded_code(random.normal(), {&format}));
}

Slice with_right_outputs(Problem problem) {
  Outputs outputs = compute(problem);
  return {std::move(problem), std::move(outputs)};
}

Verdict proven_verdict(const Slice& slice) {
  return judge(slice.problem, slice.outputs, {}, {.runs_sharp_tests = false});
}

// Cuts as far as it can around several outputs, and returns how many slices that gave.
int expect_right_slices(const Slice& whole, const std::string& name) {
  const Tensor& out = output(whole.outputs, "out").tensor;
  int slices = 0;
  for (const int64_t index : {int64_t{0}, out.size() / 2, out.size() - 1}) {
    const OutputPlace place{"out", coordinates(out.spec().shape, index)};
    const std::optional<Slice> slice = zoom_in(whole, place, [](const Problem&) { return false; });
    if (!slice || !slice->focus) continue;
    ++slices;
    EXPECT_FALSE(proven_verdict(*slice).failed()) << name << ", " << slice->place();
    const Tensor& kept = output(slice->outputs, "out").tensor;
    EXPECT_EQ(kept.code(slice->focus->index_in(kept.spec())), out.code(index))
        << name << ", " << slice->place();
  }
  return slices;
}

TEST(Slices, RightOutputsAreRightInEverySliceOfEveryOperation) {
  std::map<std::string, int> slices;
  for (const Case& test : select_cases({}, Tier::smoke, {})) {
    const Operation& operation = operation_of(test.id);
    if (operation.compute == nullptr || Random(1, test.id, 0).below(operation.uses_accumulator ? 4 : 2) != 0)
      continue;
    const Problem problem = test.problem(1, 0);
    if (problem.is_stochastic()) continue;
    const Slice whole = with_right_outputs(problem);
    if (!proven_verdict(whole).failed()) slices[problem.op] += expect_right_slices(whole, test.id);
  }
  for (const char* name : {"matmul", "quantize", "attention", "grouped-matmul", "paged-attention"})
    EXPECT_GT(slices[name], 0) << name;
}

TEST(Slices, LaterQueriesKeepTheKeysThatTheySee) {
  for (const char* causal : {"none", "top-left", "bottom-right"}) {
    Problem problem{.op = "attention", .attributes = {{"causal", causal}}};
    add_normal_input(problem, "q", kE4m3, {4, 70, 16});
    for (const char* name : {"k", "v"}) add_normal_input(problem, name, kE4m3, {2, 90, 16});
    add_values(problem, "alpha", kF32, {1}, {0.25});
    problem.add_out({&kF32}, {4, 70, 16});
    EXPECT_EQ(expect_right_slices(with_right_outputs(problem), causal), 3);
  }
}

TEST(Slices, AScaleThatWasChosenForAllRowsIsGivenToASlice) {
  Problem problem{.op = "quantize", .attributes = {{"block", "8x4096"}, {"scale_rule", "amax"}}};
  add_normal_input(problem, "x", kBf16, {8, 4096});
  problem.add_out({&kE4m3}, {8, 4096});
  problem.add_output("scale", kF32, {1, 1});
  const Slice whole = with_right_outputs(problem);
  EXPECT_EQ(expect_right_slices(whole, "one scale"), 3);
  const auto is_never_small = [](const Problem&) { return false; };
  EXPECT_EQ(zoom_in(whole, {"out", {5, 3000}}, is_never_small).value_or(whole).place(),
            "row 5, columns 2048-3071");
  EXPECT_FALSE(zoom_in(whole, {"scale", {0, 0}}, is_never_small));
}

TEST(Slices, ACropKeepsTheTileOfItsFocus) {
  Problem problem{.op = "matmul"};
  add_normal_input(problem, "a", kE4m3, {40, 8});
  add_normal_input(problem, "b", kE4m3, {50, 8});
  problem.add_out({&kF32}, {40, 50});
  Slice whole = with_right_outputs(problem);
  const std::vector<AxisLength> tile{{AxisKind::m, 16}, {AxisKind::n, 16}};
  EXPECT_EQ(crop(whole, tile).place(), "rows 0-15, columns 0-15");
  whole.focus = {"out", {39, 17}};
  EXPECT_EQ(crop(whole, tile).place(), "rows 32-39, columns 16-31");
  EXPECT_FALSE(proven_verdict(crop(whole, tile)).failed());
}

TEST(Budget, ARefusalLastsToTheEndOfItsShareAndIsReported) {
  Budget budget({});
  Verdict verdict;
  {
    const Budget::Share share(budget, 0.5, "shrinking");
    EXPECT_TRUE(budget.spend(0.4 * budget.total()));
    budget.report(verdict);
    EXPECT_THAT(verdict.notes, testing::IsEmpty());
    EXPECT_FALSE(budget.spend(0.2 * budget.total()));
    EXPECT_FALSE(budget.spend(1));
  }
  EXPECT_TRUE(budget.spend(0.5 * budget.total()));
  budget.report(verdict);
  EXPECT_THAT(verdict.notes, testing::ElementsAre(HasSubstr("cut short shrinking")));
}

TEST(Budget, ANormWithWrongRowsIsExplainedWithinIt) {
  Problem problem{.op = "rmsnorm-quantize", .attributes = {{"block", "1x4096"}, {"scale_rule", "amax"}}};
  for (const char* name : {"x", "residual"}) add_normal_input(problem, name, kBf16, {12, 4096});
  add_normal_input(problem, "weight", kBf16, {4096});
  add_values(problem, "epsilon", kF32, {1}, {1e-5});
  problem.add_out({&kE4m3}, {12, 4096});
  problem.add_output("scale", kF32, {12, 1});
  Slice whole = with_right_outputs(problem);
  std::ranges::reverse(output(whole.outputs, "out").tensor.bytes().last(8192));
  Result result{.verdict = proven_verdict(whole)};
  Budget budget(costs_of(problem, {}));
  const Declaration declaration;
  Examination examination(whole, result.verdict, declaration, budget);
  diagnose_outputs(examination, result);
  EXPECT_THAT(result.verdict.notes, testing::Contains(HasSubstr("cut short the search for a cause")));
  EXPECT_LT(budget.spent(), 1.2 * budget.total());
  EXPECT_THAT(result.cause.facts, testing::Not(testing::IsEmpty()));
}

TEST(OutputError, IsAlikeByItsValueItsSizeOrItsShare) {
  const OutputError error{.got = 11, .exact = 10};
  EXPECT_TRUE(error.is_like({.got = 2, .exact = 1}));
  EXPECT_TRUE(error.is_like({.got = 1.1, .exact = 1}));
  EXPECT_TRUE(error.is_like({.got = 11, .exact = 3}));
  EXPECT_FALSE(error.is_like({.got = 9, .exact = 10}));
  EXPECT_FALSE(error.is_like({.got = 0, .exact = 10}));
  EXPECT_FALSE(error.is_like({.got = kNan, .exact = 10}));
}

}  // namespace
}  // namespace fpconform
