// The models of the matrix units as backends, and under the probe.

#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

TEST(Units, TheFp4ModelStaysWithinItsBoundAndDiffersFromTheFp8One) {
  const Words run{"run", "matmul/e2m1-e2m1-f32", "--backend", "model:blackwell-fp4", "--reproducers", ""};
  const Finished bounded = run_program(run);
  EXPECT_EQ(bounded.exit_code, 0) << bounded.out;
  EXPECT_GT(bounded.count("pass"), 100);
  EXPECT_EQ(run_program(run + Words{"--accumulator", "blackwell-fp8", "--bit-exact"}).exit_code, 1);
}

class EachModel : public testing::TestWithParam<std::string> {};

TEST_P(EachModel, TheProbeNamesItFromItsOutputsAlone) {
  const Scratch scratch;
  const std::string file = scratch.path("found.toml");
  const Finished probed = run_program({"probe", "--backend", "model:" + GetParam(), "--to", file});
  ASSERT_EQ(probed.exit_code, 0) << probed.err;
  EXPECT_THAT(probed.out, testing::HasSubstr(" " + GetParam() + ", bit for bit"));
  const Finished run = run_program({"run", "matmul/*/tensor/*", "--tier", "smoke", "--backend",
                                    "model:" + GetParam(), "--declare", file, "--bit-exact"});
  EXPECT_EQ(run.exit_code, 0) << run.out;
  EXPECT_GT(run.count("pass"), 8);
}

INSTANTIATE_TEST_SUITE_P(Units, EachModel, testing::ValuesIn(unit_names()), name_of_parameter);

TEST(Probe, MeasuresAUnitsParameters) {
  const auto answers = [](const std::string& backend) {
    std::string text;
    for (const std::string& word : split(run_program({"probe", "--backend", backend}).out, ' '))
      text += word + " ";
    return text;
  };
  const auto has = [](const std::string& text) { return HasSubstr(text); };
  EXPECT_THAT(answers("model:ada-fp8"),
              AllOf(has("terms 16"), has("alignment_bits 13"), has("result_bits 13"),
                    has("rounding toward-zero"), has("promote_every 0, in sums of up to 1024")));
  EXPECT_THAT(answers("model:hopper-fp8:128"),
              AllOf(has("terms 32"), has("promote_every 128"), has("hopper-fp8:128, bit for bit")));
  EXPECT_THAT(answers("model:blackwell-fp8"),
              AllOf(has("terms 32"), has("alignment_bits 25"), has("result_bits 23")));
  EXPECT_THAT(answers("cpu"),
              AllOf(has("nearest-even, once"), has("subnormal results kept"), has("scale rule rceil rceil"),
                    has("terms 1"), has("accumulator.c last"), Not(has("differs"))));
}

TEST(Probe, DeclaresAnUnknownUnitSoThatItPasses) {
  const Scratch scratch;
  const std::string file = scratch.path("found.toml");
  const std::string kernel = "faulty:sums-in-20-bits";
  EXPECT_THAT(run_program({"probe", "--backend", kernel, "--to", file}).out,
              HasSubstr("cannot tell: none gives these bits"));
  EXPECT_THAT(read_file(file), testing::ContainsRegex("result_bits = \"?20"));
  Words run{"run", "matmul/e4m3-e4m3-f32/tensor", "--backend", kernel, "--reproducers", ""};
  EXPECT_EQ(run_program(run).exit_code, 1);
  run.insert(run.end(), {"--declare", file});
  EXPECT_EQ(run_program(run).exit_code, 0);
}

TEST(BitExact, DemandsTheVeryBitsThatABoundLeavesOpen) {
  const auto exit_code = [](const std::string& backend, const Words& flags) {
    Words words{"run",           "matmul/e4m3-e4m3-f32/*/random",
                "--backend",     backend,
                "--accumulator", "hopper-fp8",
                "--reproducers", ""};
    words.insert(words.end(), flags.begin(), flags.end());
    return run_program(words).exit_code;
  };
  EXPECT_EQ(exit_code("model:hopper-fp8", {"--bit-exact"}), 0);
  EXPECT_EQ(exit_code("cpu", {}), 0);
  EXPECT_EQ(exit_code("cpu", {"--bit-exact"}), 1);
  EXPECT_EQ(exit_code("model:ada-fp8", {"--bit-exact"}), 1);
}

TEST(BitExact, NeedsAnAccumulatorWithAModel) {
  const Finished run =
      run_program({"run", "--bit-exact", "--accumulator", "cdna3", "--declare", "accumulator.terms=4"});
  EXPECT_EQ(run.exit_code, 2);
  EXPECT_THAT(run.err, HasSubstr("cdna3 have been changed, so it has no bit-exact model"));
}

}  // namespace
}  // namespace fpconform
