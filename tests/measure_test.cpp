// Causes that are measured, and the shape at which a fault begins.

#include <numbers>

#include "diagnosis/causes/table.h"
#include "diagnosis/diagnosis.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

Problem problem_named(const std::string& id) {
  return select_cases({id}, Tier::standard, {}).at(0).problem(1, 0);
}

Cause cause_for(Problem problem, Outputs outputs, const char* accumulator = "fp32") {
  const Declaration declaration{parse_accumulator(accumulator)};
  Result result{.verdict = judge(problem, outputs, declaration)};
  EXPECT_TRUE(result.verdict.failed());
  full_diagnostics().explain(std::move(problem), std::move(outputs), declaration, result);
  return result.cause;
}

using Distortion = std::function<double(const Tensor& right, int64_t row, int64_t column)>;

Cause cause_after(const std::string& id, const Distortion& change, const char* accumulator = "fp32") {
  const Problem problem = problem_named(id);
  Outputs outputs = compute(problem);
  Tensor& out = output(outputs, "out").tensor;
  const Tensor right = out;
  for (int64_t i = 0; i < out.size(); ++i)
    out.set_code(
        i, rounded_code(change(right, i / out.spec().columns(), i % out.spec().columns()), {&out.format()}));
  return cause_for(problem, outputs, accumulator);
}

// The right outputs for inputs of which some are zero.
Cause cause_without(const std::string& id, const std::string& name,
                    const std::function<bool(int64_t column)>& is_lost) {
  const Problem problem = problem_named(id);
  Problem other = problem;
  for (Tensor& input : other.inputs) {
    for (int64_t i = 0; input.spec().name == name && i < input.size(); ++i) {
      if (is_lost(i % input.spec().columns())) input.set_code(i, 0);
    }
  }
  return cause_for(problem, compute(other));
}

double value_at(const Tensor& tensor, int64_t row, int64_t column) {
  return tensor.value((row * tensor.spec().columns()) + column);
}

constexpr const char* kOrdinary = "matmul/e4m3-e4m3-f32/row/random/40x48x512";

TEST(Causes, EachHasOneRowAndStandsInTheManual) {
  const std::string manual = read_file(SOURCE_FOLDER "/docs/diagnosis.md");
  for (const CauseRow& row : causes::kTable) {
    EXPECT_EQ(std::ranges::count(causes::kTable, row.id, &CauseRow::id), 1) << row.id;
    EXPECT_NE(manual.find("`" + std::string(row.id) + "`"), std::string::npos) << row.id;
  }
}

TEST(Causes, AClampIsFoundFarBelowTheFormatsLimit) {
  const Cause cause = cause_after(kOrdinary, [](const Tensor& right, int64_t i, int64_t j) {
    return std::min(value_at(right, i, j), 0.0);
  });
  EXPECT_EQ(cause.id, "clamps-early") << cause.text;
}

TEST(Causes, OneWrongScaleShowsWhatItsMaximumMissed) {
  const auto cause_if_missed = [](int64_t column) {
    Problem problem{.op = "quantize", .attributes = {{"block", "1x4"}, {"scale_rule", "amax"}}};
    std::vector<double> values{1, -7, 3, 2, 2, 3, 5, 1};
    problem.add_out({&kE4m3}, {2, 4});
    problem.add_output("scale", kF32, {2, 1});
    Problem seen = problem;
    values[4 + column] = 0;
    add_values(seen, "x", kF32, {2, 4}, values);
    values[4 + column] = 11;
    add_values(problem, "x", kF32, {2, 4}, values);
    return cause_for(problem, compute(seen)).text;
  };
  EXPECT_EQ(cause_if_missed(3), "the maximum for a scale misses the last 1 of its block's 4 columns");
  EXPECT_EQ(cause_if_missed(0), "a scale comes from an element that is not its block's largest");
}

TEST(Causes, OnlyALoopThatEndsEarlyDropsATail) {
  EXPECT_EQ(cause_without(kOrdinary, "a", [](int64_t k) { return k == 511; }).id, "k-tail-dropped");
  EXPECT_EQ(cause_without(kOrdinary, "a", [](int64_t k) { return k >= 475; }).text,
            "K positions 475 to 511 of 512 are dropped");
}

TEST(Measure, AFactorIsNamedWithItsNumberAndNotBlamedOnTheAccumulator) {
  for (const char* accumulator : {"fp32", "hopper-fp8:128"}) {
    for (const double factor : {1.05, 1.2, -3.0}) {
      const Cause cause = cause_after(
          kOrdinary,
          [&](const Tensor& right, int64_t i, int64_t j) { return factor * value_at(right, i, j); },
          accumulator);
      ASSERT_EQ(cause.id, "off-by-factor") << cause.text;
      EXPECT_NEAR(cause.values.at("factor"), factor, 1e-3);
      EXPECT_GT(cause.share, 0.97);
    }
  }
}

TEST(Measure, AnOffsetIsNamedWithItsPlace) {
  const Cause cause = cause_after(kOrdinary, [](const Tensor& right, int64_t i, int64_t j) {
    return value_at(right, i, j) + (j % 8 >= 6 ? 0.25 : 0);
  });
  EXPECT_EQ(cause.text, "the outputs in columns 6-7 of each 8 are 0.25 too high");
}

TEST(Measure, AFewOutputsAreNoEvidenceOfAFactor) {
  const Cause cause = cause_after(
      kOrdinary,
      [](const Tensor& right, int64_t i, int64_t j) {
        return value_at(right, i, j) * (i == j && i < 6 ? 0.5 : 1);
      },
      "hopper-fp8");
  EXPECT_EQ(cause.id, "unknown") << cause.text;
}

TEST(Measure, NoiseHasFactsAndNoCause) {
  Random random(1, "", 0);
  const Cause cause = cause_after(kOrdinary, [&](const Tensor& right, int64_t i, int64_t j) {
    return value_at(right, i, j) + (i >= 32 ? random.normal() : 0);
  });
  EXPECT_EQ(cause.id, "unknown") << cause.text;
  EXPECT_THAT(cause.facts, testing::Contains(HasSubstr("lie in rows 32-39")));
}

TEST(Measure, RightValuesInTheWrongRowsAreFound) {
  EXPECT_THAT(cause_after(kOrdinary, [](const Tensor& right, int64_t i,
                                        int64_t j) { return value_at(right, i % 16, j); })
                  .text,
              HasSubstr("row i mod 16"));
  EXPECT_EQ(cause_after(kOrdinary, [](const Tensor& right, int64_t i,
                                      int64_t j) { return value_at(right, i * 7 % 40, j); })
                .id,
            "misplaced");
}

TEST(Measure, LostTermsAreFoundWhereverTheyLie) {
  EXPECT_EQ(cause_without(kOrdinary, "a", [](int64_t k) { return k >= 128 && k < 256; }).text,
            "K positions 128 to 255 of 512 are dropped");
  EXPECT_EQ(cause_without(kOrdinary, "a", [](int64_t k) { return k >= 301 && k < 333; }).text,
            "K positions 301 to 332 of 512 are dropped");
  EXPECT_EQ(cause_without(kOrdinary, "b", [](int64_t k) { return k % 64 >= 60; }).text,
            "K positions 60 to 63 of each 64 are dropped");
}

TEST(Measure, AttentionIsTracedToItsKeysAndItsScale) {
  const Problem problem = problem_named("attention/e4m3-f32/plain/shapes/2x2x5x200x64");
  Problem hidden = problem;
  Tensor& mask = hidden.add_input("mask", kF32, {1, 5, 200});
  for (int64_t i = 0; i < mask.size(); ++i)
    mask.set_code(i, rounded_code(i % 200 / 64 == 1 ? -kInfinity : 0, {&kF32}));
  EXPECT_EQ(cause_for(problem, compute(hidden)).text, "keys 64 to 127 of 200 are dropped");

  Problem hotter = problem;
  for (Tensor& input : hotter.inputs) {
    if (input.spec().name == "alpha")
      input.set_code(0, rounded_code(input.value(0) * std::numbers::log2e, {&kF32}));
  }
  EXPECT_EQ(cause_for(problem, compute(hotter)).text, "the logits are 1.44 times what they should be");
}

TEST(Measure, UnknownsOfDifferentKindsAreDifferentFindings) {
  Random random(1, "", 0);
  const Result noisy{.id = kOrdinary, .cause = cause_after(kOrdinary, [&](const Tensor&, int64_t, int64_t) {
                                        return random.normal();
                                      })};
  const Result nans{.id = kOrdinary,
                    .cause = cause_after(kOrdinary, [](const Tensor&, int64_t, int64_t) { return kNan; })};
  EXPECT_EQ(noisy.cause.id + nans.cause.id, "unknownunknown");
  EXPECT_NE(noisy.finding_key(), nans.finding_key());
}

TEST(Onset, SaysWhereAFaultBeginsAndSurvivesASavedReport) {
  const Words command{"run",           "matmul/e4m3-e4m3-bf16/row/shapes/300x9x40",
                      "--backend",     "faulty:rows-from-256-cleared",
                      "--reproducers", ""};
  const Finished run = run_program(command);
  EXPECT_THAT(run.out, HasSubstr("the outputs in rows 256-299 are all 0 [zeros]"));
  EXPECT_EQ(run.results().at(0)["onsets"],
            nlohmann::json::parse(R"([{"axis": "M", "passes": 256, "fails": 257}])"));
  const Scratch scratch;
  const std::string saved = scratch.write("run.json", run.report.dump());
  EXPECT_THAT(run_program({"report", saved}).out,
              testing::AllOf(HasSubstr("passes at M = 256, fails at 257"), HasSubstr("explains 100%"),
                             HasSubstr("each wrong value is 0")));

  const nlohmann::json unshrunk = run_program(command + Words{"--no-shrink"}).results().at(0);
  EXPECT_EQ(unshrunk["cause"]["id"], "zeros");
  EXPECT_FALSE(unshrunk.contains("onsets") || unshrunk.contains("reproducer"));
}

TEST(Onset, FindsBothEndsOfABucket) {
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/row/shapes/20x16x64", "--backend",
                                    "faulty:mid-rows-too-large", "--reproducers", ""});
  EXPECT_THAT(run.out, testing::AllOf(HasSubstr("passes at M = 16, fails at 17"),
                                      HasSubstr("fails at M = 32, passes at 33")));
}

}  // namespace
}  // namespace fpconform
