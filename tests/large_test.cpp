// The cases that the fast paths make possible.

#include "backends/cpu/backend.h"
#include "cases/values.h"
#include "diagnosis/diagnosis.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "fpconform/kernel.h"
#include "operations/operation.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

Case case_named(const std::string& id) { return select_cases({id}, Tier::full, {}).at(0); }

TEST(LargeCases, PinEveryOutputOnANarrowUnit) {
  const Finished run =
      run_program({"run", "matmul/*/layer/333x2112x7168", "--tier", "full", "--accumulator", "hopper-fp8"});
  EXPECT_EQ(run.count("pass"), 16) << run.out;
  for (const nlohmann::json& result : run.results())
    EXPECT_EQ(result["strength"]["pinned"], 333 * 2112) << result["case"];
}

TEST(LargeCases, OneThatDoesNotFitIsSkippedWithTheMemoryThatItNeeds) {
  const std::unique_ptr<Executor> executor = make_in_process_executor({}, cpu::embedded_backend());
  executor->open();
  Case test = case_named("matmul/e4m3-e4m3-bf16/mx32/mixed");
  const auto run_needing = [&](int64_t inputs) {
    test.large = Footprint{inputs, 0};
    return run_case(test, 1, {}, *executor, false).value_or(Result{});
  };
  const Result result = run_needing(int64_t{1} << 50);
  EXPECT_EQ(result.status, Status::skipped);
  EXPECT_THAT(result.reason, HasSubstr("it needs 2097152.25 GiB of memory"));
  EXPECT_EQ(run_needing(1).status, Status::pass);
}

TEST(LargeCases, ExportLeavesThemOutAndSaysSo) {
  const Scratch scratch;
  const Finished exported =
      run_program({"export", "convert/f32-e4m3/rne-sat", "--tier", "full", "--to", scratch.path("cases")});
  EXPECT_EQ(exported.exit_code, 0);
  EXPECT_THAT(exported.out, HasSubstr("left out 1 of the sweeps"));
}

TEST(LargeCases, AFaultThatNeedsNoSizeIsExplainedFromAWindow) {
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/mx32/layer/1x28672x4096", "--backend",
                                    "faulty:output-truncated", "--reproducers", "", "--timeout", "600"});
  EXPECT_EQ(run.results().at(0)["cause"]["id"], "other-rounding");
  EXPECT_EQ(run.results().at(0)["reproducer"]["shapes"].get<std::string>().rfind("a [1,", 0), 0) << run.out;
}

TEST(LargeCases, OneLaunchStillFindsAnUnwrittenOutput) {
  const backend::Kernel idle({}, [](const backend::Call&) {});
  const std::unique_ptr<Executor> executor = make_in_process_executor({}, &idle);
  executor->open();
  // NaN is the right answer to each of these inputs, and is the first filler too.
  const Problem nans = case_named("convert/f32-e4m3/rne-sat/exhaustive").problem(1, 8191);
  const Trial trial = try_problem(*executor, nans, {}, 1, 0);
  EXPECT_EQ(trial.verdict.findings.at({Symptom::unwritten}), 1 << 19);
}

Result explained(Problem problem, Outputs outputs) {
  Result result{.verdict = judge(problem, outputs, {})};
  full_diagnostics().explain(std::move(problem), std::move(outputs), {}, result);
  return result;
}

void fill_normally(Tensor& tensor) {
  Random random(1, tensor.spec().name, 0);
  for (int64_t i = 0; i < tensor.size(); ++i) store(tensor, i, random.normal());
}

TEST(LargeOutputs, AQuantizerIsExplainedFromTheRowsAroundItsFirstWrongOutput) {
  Problem problem{.op = "quantize", .attributes = {{"block", "1x32"}, {"scale_rule", "ceil"}}};
  fill_normally(problem.add_input("x", kBf16, {1100, 1024}));
  problem.add_out({&kE4m3, Rounding::toward_zero}, {1100, 1024});
  problem.add_output("scale", kE8m0, {1100, 32});
  const Outputs truncated = compute(problem);
  problem.attributes["rounding"] = name_of(Rounding::nearest_even);
  Outputs outputs = compute(problem);
  constexpr int64_t kFirstWrong = int64_t{640} * 1024;
  std::ranges::copy(output(truncated, "out").tensor.bytes().subspan(kFirstWrong),
                    &output(outputs, "out").tensor.bytes()[kFirstWrong]);
  const Result result = explained(problem, outputs);
  EXPECT_EQ(result.cause.id, "other-rounding");
  EXPECT_THAT(result.cause.text, testing::StartsWith("within rows "));
  EXPECT_THAT(result.cause.facts, testing::Contains(HasSubstr("also fits row")));
  EXPECT_THAT(result.verdict.where, testing::Contains("out rows 640-1099 of 1100"));
}

TEST(LargeOutputs, ACausalAttentionIsExplainedUnderItsMask) {
  for (const char* causal : {"top-left", "bottom-right"}) {
    Problem problem{.op = "attention", .attributes = {{"causal", causal}}};
    for (const auto& [name, rows] : {std::pair{"q", 1500}, {"k", 1504}, {"v", 1504}})
      fill_normally(problem.add_input(name, kE4m3, {1, rows, 128}));
    add_values(problem, "alpha", kF32, {1}, {0.125});
    problem.add_out({&kBf16}, {1, 1500, 128});
    const Outputs right = compute(problem);
    add_values(problem, "scale_v", kF32, {1, 1, 1}, {0.75});
    const Result result = explained(problem, right);
    EXPECT_THAT(result.cause.text, HasSubstr("scale_v")) << causal;
  }
}

}  // namespace
}  // namespace fpconform
