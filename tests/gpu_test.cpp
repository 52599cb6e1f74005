// Our GPU kernels on the emulator, and wrong versions of them.

#include "tests/gpu_support.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

TEST(Emulated, Gfx1250RunsRockesComparisonsAndPinsTheNativeOnes) {
  const Finished run = run_program({"run", "rocke", "--tier", "smoke", "--backend", "hip-emulated:gfx1250"});
  EXPECT_EQ(run.count("pass"), 25);
  EXPECT_EQ(run.report["planned"], 25);
  for (const nlohmann::json& result : run.results("matmul/e4m3-e4m3-bf16/mx")) {
    EXPECT_EQ(result["strength"]["pinned"], result["strength"]["outputs"]) << result["case"];
    EXPECT_EQ(result["evidence"], "emulated");
  }
  EXPECT_THAT(kernels_in(run), testing::ElementsAre("wmma_16x16x64_fp8_fp8", "wmma_scale16_16x16x128_fp8_fp8",
                                                    "wmma_scale_16x16x128_fp8_fp8"));
  EXPECT_THAT(run.out, HasSubstr("assumption"));
}

TEST(Emulated, NeverMeetsARequiredTarget) {
  EXPECT_EQ(
      run_program({"run", kSmallMatmul, "--backend", "hip-emulated:gfx950", "--require-target", "gfx950"})
          .exit_code,
      3);
}

TEST(Emulated, EveryNameInTheTableRunsAndNoOtherDoes) {
  for (const std::string backend :
       {"hip-emulated:gfx1200", "hip-emulated:GFX1251", "cuda-emulated:sm_103", "cuda-emulated:sm_121"})
    EXPECT_EQ(run_program({"run", kSmallMatmul, "--backend", backend}).exit_code, 0) << backend;
  EXPECT_THAT(run_program({"devices", "--backend", "hip-emulated:gfx1251"}).out,
              HasSubstr("(CDNA5, 32 lanes, OCP FP8)"));
  const Finished unknown = run_program({"run", "--backend", "hip-emulated:gfx1252"});
  EXPECT_EQ(unknown.exit_code, 2);
  EXPECT_THAT(unknown.err, HasSubstr("unknown target 'gfx1252': use one of gfx942, gfx950"));
}

TEST(Mutants, AContiguousLaneLayoutPassesNeutralScalesAndFailsVaryingOnes) {
  const std::string backend = test_module("contiguous") + ":gfx1250";
  EXPECT_EQ(run_program({"run", "matmul/*/rocke-*-neutral", "--backend", backend}).exit_code, 0);
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/mx*/mixed", "--backend", backend});
  EXPECT_EQ(run.count("fail"), 2);
  EXPECT_THAT(run.out, testing::ContainsRegex(
                           "kernel +wmma_scale_16x16x128_fp8_fp8\n +but not +wmma_16x16x64_fp8_fp8"));
}

TEST(Mutants, ASignExtendedScaleByteFails) {
  const Finished run = run_program({"run", "matmul/e4m3-e4m3-bf16/*/high-bit-scales/16x16x128", "--backend",
                                    test_module("sign-extended") + ":gfx1250"});
  EXPECT_EQ(run.count("fail"), 2);
}

TEST(Mutants, TheWrongFp8FamilyFailsEveryOperation) {
  const Finished run = run_program({"run", "convert/e4m3fnuz-f32/*/every-code", "mul/e4m3fnuz/*/every-pair",
                                    "matmul/e4m3fnuz-e4m3fnuz-bf16/tensor/mixed", "--backend",
                                    test_module("wrong-family") + ":gfx942"});
  EXPECT_EQ(run.count("fail"), run.report["planned"]);
}

TEST(Mutants, EachSlipInTheNewerInstructionsFailsItsOwnKernel) {
  const Properties kernels{{"convert/f32-e4m3/rne-sat/overflow", "convert_fp16_ovfl"},
                           {"convert/f32-e4m3/stochastic-sat/frequencies", "convert_stochastic"},
                           {"quantize/f32-e2m3/mx32-floor/random", "quantize_mx"},
                           {"matmul/e4m3-e2m1-f32/mx32/mixed", "mfma_scale_16x16x128_fp8_fp4"}};
  for (const auto& [id, kernel] : kernels) {
    EXPECT_EQ(run_program({"run", id, "--backend", "hip-emulated:gfx950"}).exit_code, 0) << id;
    const Finished run =
        run_program({"run", id, "--backend", test_module("slips") + ":gfx950", "--no-shrink"});
    EXPECT_THAT(run.results().at(0).value("failed_implementations", Words{}), testing::ElementsAre(kernel))
        << id;
  }
}

TEST(Mutants, WeightsInF32AreNotJudgedByTheMatrixUnitsBits) {
  const Words arguments{"run",       "matmul/bf16-nf4-f32/*/random",  "--worst-case", "--no-shrink",
                        "--backend", test_module("slips") + ":gfx950"};
  const Finished run = run_program(arguments);
  EXPECT_EQ(run.count("fail"), run.report["planned"]);
  EXPECT_THAT(run.results().at(0)["kernel_declarations"].dump(), HasSubstr("weights_fma: accumulator=fp32"));
  // The user's word overrides the kernel's, and the unit's bound hides the error.
  EXPECT_EQ(run_program(arguments + Words{"--accumulator", "cdna4"}).count("fail"), 0);
}

}  // namespace
}  // namespace fpconform
