// The fast paths against the plain ones, on each instruction set, and the cases that they make possible.

#include <hwy/highway.h>
#include <rapidcheck.h>

#include "backends/cpu/backend.h"
#include "cases/values.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "fpconform/kernel.h"
#include "operations/operation.h"
#include "references/convert/convert.h"
#include "references/matmul/definition.h"
#include "references/matmul/fast/screen.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/model.h"
#include "references/numerics/rounding.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

class EachSet : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(FastPaths, EachSet, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& each) { return std::string(hwy::TargetName(each.param)); });

Case case_named(const std::string& id) { return select_cases({id}, Tier::full, {}).at(0); }

auto figures_of(const Verdict& verdict) {
  const Strength& own = verdict.strength;
  return std::tuple(verdict.wrong, verdict.findings, verdict.where, own.outputs, own.pinned, own.nonzero,
                    own.accept_zero);
}

// Moves a few outputs by a code or two, or by many.
void spoil(Tensor& out, Random& random) {
  for (int count = random.between(0, 6); count > 0; --count) {
    const int64_t at = random.below(out.size());
    const int step = random.coin() ? random.between(-2, 2) : random.between(3, 100);
    out.set_code(at,
                 (out.code(at) + static_cast<Code>(step)) & static_cast<Code>(out.format().code_count() - 1));
  }
}

// Ordinary data or small integers, whose rows may repeat.
Problem problem_for_tiles(Random& random) {
  const Shape out{random.between(1, 12), random.between(1, 12)};
  const int64_t depth = random.coin() ? random.between(1, 64) : random.between(300, 520);
  const int64_t period = random.between(1, 16);
  const bool integers = random.coin();
  const int reach = std::array{0, 0, 3, 70}[random.below(4)];
  const Format* const scale = std::array<const Format*, 4>{nullptr, &kF32, &kE8m0, &kE8m0}[random.below(4)];
  const auto fill = [&](Tensor& tensor, const auto& draw) {
    const int64_t repeat = period * tensor.spec().columns();
    for (int64_t i = 0; i < tensor.size(); ++i)
      store(tensor, i, i < repeat ? draw() : tensor.value(i - repeat));
  };
  Problem problem{.op = "matmul"};
  for (const auto& [name, rows] : {std::pair{std::string("a"), out[0]}, {"b", out[1]}}) {
    Tensor& data = problem.add_input(name, *kMxElementFormats[random.below(std::ssize(kMxElementFormats))],
                                     {rows, depth});
    fill(data, [&] { return integers ? random.between(-3, 3) : 2 * random.normal(); });
    if (data.format().has_nan() && random.below(8) == 0) store(data, random.below(data.size()), kNan);
    if (scale == nullptr) continue;
    problem.attributes["block_" + name] = "1x32";
    fill(problem.add_input("scale_" + name, *scale, Block{1, 32}.grid({rows, depth})),
         [&] { return random_magnitude(random, -reach, reach); });
  }
  for (const auto& [name, shape] :
       {std::pair{"alpha", Shape{1}}, {"c", out}, {"bias", {out[1]}}, {"scale_out", {1}}}) {
    if (random.below(6) == 0) fill(problem.add_input(name, kF32, shape), [&] { return random.normal(); });
  }
  problem.add_out({std::array{&kF32, &kBf16, &kBf16, &kF16, &kE4m3}[random.below(5)]}, out);
  return problem;
}

TEST_P(EachSet, TilesGiveTheVerdictOfTheDefinition) {
  int64_t wrong = 0;
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    Random random(seed, "", GetParam() % 101);
    const Problem problem = problem_for_tiles(random);
    const Declaration declaration{parse_accumulator(
        std::array{"fp32", "fp32", "hopper-fp8", "hopper-fp8:128", "cdna4", "cdna3"}[random.below(6)])};
    Output out = compute(problem).front();
    spoil(out.tensor, random);

    OutputCheck tiled(out, problem.out_encoding());
    judge_in_tiles({problem, 0, declaration}, out, tiled);
    OutputCheck defined(out, problem.out_encoding());
    const MatmulTerms terms(problem, 0, declaration);
    for (int64_t at = 0; at < out.tensor.size(); ++at)
      defined.add(at, define_matmul_output(terms, at / terms.b().rows(), at % terms.b().rows()));
    const Verdict fast = tiled.finish();
    const Verdict due = defined.finish();
    wrong += due.wrong;
    RC_ASSERT(figures_of(fast) == figures_of(due));
    const auto caught = [](const Verdict& verdict) { return std::min(verdict.strength.caught_error(), 1e9); };
    RC_ASSERT(std::fabs(caught(fast) - caught(due)) <= (1e-6 * caught(due)) + 1e-12);
  }));
  EXPECT_GT(wrong, 20);
}

TEST_P(EachSet, TheScreenSettlesNearlyAllOfOrdinaryData) {
  const Problem problem = case_named("matmul/e4m3-e4m3-bf16/mx32/random/256x256x1024").problem(1, 0);
  const Declaration declaration;
  const MatmulItem item(problem, 0, declaration);
  const Output out = compute(problem).front();
  std::vector<RowClass> rows;
  for (const int64_t row : rows_between(0, 256)) rows.push_back({row});
  Tile tile(item, out, true, rows, rows);
  const std::vector<Place> left =
      screen(tile, {item.stored_a(), rows, item.bound()}, {item.stored_b(), rows, item.bound()});
  EXPECT_LT(left.size(), 256 * 256 / 100);
  EXPECT_THAT(tile.open(), testing::IsEmpty());
}

TEST_P(EachSet, TheVectorConversionGivesTheCodeOfTheScalarOne) {
  for (const Case& test : select_cases({"convert/f32-e*m*/rne-*"}, Tier::standard, {})) {
    const Problem problem = test.problem(1, test.parts - 1);
    const Tensor& x = problem.input("x");
    const Encoding encoding = problem.out_encoding();
    const Output out = compute(problem).front();
    for (int64_t i = 0; i < x.size(); ++i)
      ASSERT_EQ(out.tensor.code(i), rounded_code(x.value(i), encoding)) << test.id << " " << x.code(i);
  }
}

TEST_P(EachSet, RunsGiveTheVerdictOfSingleElements) {
  const std::vector<Case> sweeps = select_cases({"convert/f32-*/exhaustive"}, Tier::full, {});
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    Random random(seed, "", 0);
    const Encoding encoding = sweeps[random.below(std::ssize(sweeps))].problem(1, 0).out_encoding();
    // Across a tie, or the edge of a binade.
    const double edge = midpoint_above(*encoding.format, random.below(encoding.format->max_code() + 1));
    const Code tie = nearest_code(random.either_sign(edge), kF32);
    const Code middle = random.coin() ? tie : tie >> kF32.fraction_bits << kF32.fraction_bits;
    Problem problem{.op = "convert"};
    Tensor& x = problem.add_input("x", kF32, {9000});
    const Code first = middle - static_cast<Code>(random.below(x.size()));
    for (int64_t i = 0; i < x.size(); ++i) x.set_code(i, first + static_cast<Code>(i));
    problem.add_out(encoding, x.spec().shape);
    Outputs outputs = compute(problem);
    spoil(outputs[0].tensor, random);

    const Verdict in_runs = judge_convert(problem, outputs, {});
    std::vector<Expectation> each;
    outputs[0].expectations = &each;
    RC_ASSERT(figures_of(in_runs) == figures_of(judge_convert(problem, outputs, {})));
    RC_ASSERT(std::ssize(each) == x.size());
  }));
}

TEST_P(EachSet, TheVectorModelGivesTheBitsOfTheScalarOne) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    Random random(seed, "", 0);
    const int64_t depth = random.between(1, 300);
    Problem problem{.op = "matmul"};
    for (const auto& [name, rows] : {std::pair{"a", 3}, {"b", 19}}) {
      Tensor& operand = problem.add_input(name, random.coin() ? kE4m3 : kE5m2, {rows, depth});
      const auto kept = static_cast<Code>(random.coin() ? 0xFF : 0x8F);
      for (int64_t i = 0; i < operand.size(); ++i)
        operand.set_code(i, random_finite_code(operand.format(), random) & kept);
      if (random.below(8) == 0) store(operand, 0, kInfinity);
    }
    problem.add_out({&kF32}, {3, 19});
    const Declaration declaration{
        parse_accumulator(std::array{"hopper-fp8", "hopper-fp8:128", "ada-fp8"}[random.below(3)])};
    const MatmulTerms terms(problem, 0, declaration);
    const MatmulModel model(terms, declaration.accumulator);
    RC_ASSERT(model.runs_in_lanes());
    const std::vector<double> values = model.outputs();
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const double due = model.output(at / 19, at % 19);
      RC_ASSERT(values[at] == due || (std::isnan(values[at]) && std::isnan(due)));
    }
  }));
}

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

}  // namespace
}  // namespace fpconform
