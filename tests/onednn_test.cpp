// The suite must find oneDNN's real deviations, and the shipped waivers must cover them and no more.

#include <set>

#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

class OneDnn : public testing::Test {
 protected:
  // The instruction set decides which of oneDNN's kernels runs a case, so it is fixed. The test skips only if
  // the processor lacks it or this oneDNN declines the case.
  static void expect_deviation(const std::string& id, const std::string& kernel, const std::string& symptom,
                               const std::string& instructions = "AVX2") {
    const Words limit{"ONEDNN_MAX_CPU_ISA=" + instructions};
    const Finished strict = run_program({"run", id, "--backend", "onednn", "--no-waivers"}, limit);
    const std::string device = strict.report["backends"][0].value("device", "");
    if (strict.exit_code == 77 || !device.ends_with(normalized(instructions) + ")"))
      GTEST_SKIP() << strict.out;
    EXPECT_EQ(strict.exit_code, 1);
    const nlohmann::json result = strict.results().at(0);
    EXPECT_EQ(result.at("implementations").at(0), kernel);
    EXPECT_THAT(result.at("failure").at("findings").dump(), HasSubstr(symptom));
    const Finished waived = run_program({"run", id, "--backend", "onednn"}, limit);
    EXPECT_EQ(waived.exit_code, 0);
    EXPECT_EQ(waived.count("waived"), 1);
  }
};

TEST_F(OneDnn, RoundsTwiceThroughF16) {
  expect_deviation("convert/f32-e4m3/rne-nosat/ties", "simple:any", "rounded-through-f16");
}

TEST_F(OneDnn, LosesNegativeZero) {
  expect_deviation("convert/e5m2-f32/rne-nosat/every-code", "simple:any", "zero-sign");
}

TEST_F(OneDnn, WritesNothingFromBf16ToE8m0) {
  expect_deviation("convert/bf16-e8m0/rtz-nosat/every-code", "jit_direct_copy:uni", "unwritten",
                   "AVX512_CORE_BF16");
}

// These paths exist only with AVX512-FP16.
TEST_F(OneDnn, ItsElementwiseDeviationsAreWaivedWhereTheyRun) {
  for (const std::string id : {"silu/e5m2/rne-nosat/every-code", "exp/e5m2/rne-nosat/every-code"}) {
    const Finished strict = run_program({"run", id, "--backend", "onednn", "--no-waivers"});
    if (strict.exit_code == 77) GTEST_SKIP() << strict.results().at(0).value("reason", "");
    EXPECT_EQ(strict.exit_code, 1) << id;
    EXPECT_EQ(run_program({"run", id, "--backend", "onednn"}).count("waived"), 1) << id;
  }
}

TEST_F(OneDnn, NearlyTruncatesWhenItShouldDraw) {
  expect_deviation("convert/f32-e4m3/stochastic-sat/frequencies", "ref:any", "biased");
}

TEST_F(OneDnn, IgnoresItsRoundingSeed) {
  expect_deviation("convert/f32-e4m3/stochastic-sat/seeds", "ref:any", "seed-ignored");
}

TEST_F(OneDnn, ItsDoubleRoundingIsNamedWithOneElement) {
  const Finished run = run_program(
      {"run", "convert/f32-e4m3/rne-nosat/ties", "--backend", "onednn", "--no-waivers", "--reproducers", ""});
  if (run.exit_code == 77) GTEST_SKIP() << run.out;
  EXPECT_EQ(run.results().at(0)["cause"]["id"], "rounds-twice");
  EXPECT_EQ(run.results().at(0)["reproducer"]["shapes"], "x [1]");
}

TEST_F(OneDnn, ItsIntegersFailOnAvx2OnlyForTheTwoKnownCauses) {
  const Finished run = run_program({"run", "matmul/*8-*8-i32/*/full-range", "matmul/*8-*8-i32/*/extremes",
                                    "--backend", "onednn", "--no-waivers", "--reproducers", ""},
                                   {"ONEDNN_MAX_CPU_ISA=AVX2"});
  if (run.out.find("(avx2)") == std::string::npos || run.exit_code == 77) GTEST_SKIP() << run.out;
  std::set<std::string> causes;
  for (const nlohmann::json& result : run.results()) {
    if (result["status"] == "fail") causes.insert(result["cause"]["id"]);
  }
  EXPECT_THAT(causes, testing::ElementsAre("int16-saturation", "sums-through-f32"));
}

// With one column, zero points reach the saturating kernel too. A K of 257 is halved, which shifts the pairs.
TEST_F(OneDnn, ItsSaturationIsWaivedByItsRuleAtEachKindOfShape) {
  const Finished run =
      run_program({"run", "matmul/u8-i8-i32/zero/shapes/*x1x*", "matmul/*8-i8-i32/unscaled/*x257",
                   "matmul/*8-*8-i32/*/extremes", "--backend", "onednn"},
                  {"ONEDNN_MAX_CPU_ISA=AVX2"});
  if (run.out.find("(avx2)") == std::string::npos || run.exit_code == 77) GTEST_SKIP() << run.out;
  EXPECT_EQ(run.exit_code, 0) << run.out;
  for (const std::string id : {"u8-i8-i32/zero/shapes/64x1x63", "i8-i8-i32/unscaled/shapes/63x15x257"})
    EXPECT_EQ(run.results("matmul/" + id).at(0)["status"], "waived") << id;
}

TEST_F(OneDnn, CompilesNoGraphForEachHead) {
  const Finished run =
      run_program({"run", "attention/e4m3-bf16/plain/shapes/65539x1x1x2x4", "--backend", "onednn"},
                  {"ONEDNN_VERBOSE=profile_create"});
  if (run.exit_code == 77) GTEST_SKIP() << run.out;
  EXPECT_EQ(run.exit_code, 0) << run.out;
  // oneDNN logs a line for each kernel that it creates, or takes from its cache.
  EXPECT_THAT(split(run.err, '\n').size(), testing::AllOf(testing::Gt(0U), testing::Lt(1000U)));
}

TEST_F(OneDnn, ARouteThatWorksOnCopiesDoesNotListTheGuardZones) {
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/row/neutral",
                                    "convert/bf16-f32/rne-nosat/every-code", "--backend", "onednn:widened"});
  if (run.count("unsupported") + run.count("skipped") != 0) GTEST_SKIP() << run.out;
  EXPECT_THAT(run.results("matmul").at(0)["checks"].dump(), testing::Not(HasSubstr("guard-zones")));
  EXPECT_THAT(run.results("convert").at(0)["checks"].dump(), HasSubstr("guard-zones"));
}

TEST_F(OneDnn, DeclaresItsAbsAndRelu) {
  const Finished run = run_program({"run", "abs/e4m3/rne-nosat/every-code", "--backend", "onednn"});
  const nlohmann::json& backend = run.report["backends"][0];
  if (backend["available"] == false) GTEST_SKIP() << run.out;
  EXPECT_EQ(backend["declaration"].value("abs_zero", ""), "any");
  EXPECT_EQ(backend["declaration"].value("relu_limit", ""), "any");
}

TEST_F(OneDnn, TheWaiversHoldOnOlderProcessors) {
  for (const std::string set : {"SSE41", "AVX2", "AVX512_CORE"}) {
    const Finished run =
        run_program({"run", "convert", "--backend", "onednn"}, {"ONEDNN_MAX_CPU_ISA=" + set});
    if (run.exit_code == 77) GTEST_SKIP() << run.out;
    EXPECT_EQ(run.exit_code, 0) << run.out;
  }
}

// Each has kernels of its own for integers, and a first `./dev run` meets whichever the machine has.
TEST_F(OneDnn, TheIntegerWaiversHoldOnOlderProcessors) {
  for (const std::string set : {"SSE41", "AVX", "AVX2", "AVX512_CORE"}) {
    const Finished run = run_program({"run", "matmul/i8-*", "--tier", "smoke", "--backend", "onednn"},
                                     {"ONEDNN_MAX_CPU_ISA=" + set});
    if (run.exit_code == 77) GTEST_SKIP() << run.out;
    EXPECT_EQ(run.exit_code, 0) << run.out;
  }
}

}  // namespace
}  // namespace fpconform
