// Kernels that round on purpose, from modules/production.cpp, under the declarations that describe them.

#include "framework/presets.h"

#include "engine/declaring.h"
#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "operations/operation.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

struct ProductionKernel {
  std::string name;
  std::string kernel;
  Words cases;
  Words declared;
  Words undeclared;    // all but its own choice
  std::string advice;  // empty if it passes undeclared too

  friend std::ostream& operator<<(std::ostream& out, const ProductionKernel& row) { return out << row.name; }
};

class Production : public testing::TestWithParam<ProductionKernel> {
 protected:
  static Finished run(const Words& flags) {
    return run_program(Words{"run", "--backend", test_module("production") + ":" + GetParam().kernel,
                             "--no-shrink", "--reproducers", ""} +
                       GetParam().cases + flags);
  }
};

TEST_P(Production, PassesTheStandardTierAsDeclared) {
  // The long sums among the shapes are weak under 16-bit splits.
  const Finished finished = run(GetParam().declared + Words{"!*/shapes", "!*x4224", "!*x2176", "!*x1152"});
  EXPECT_EQ(finished.exit_code, 0) << finished.out;
  EXPECT_GT(finished.count("pass"), 2 * finished.count("weak"));
  // These kernels are slow, so they get a sample of the shapes.
  EXPECT_EQ(run(GetParam().declared + Words{"--shard", "23/24"}).exit_code, 0);
}

TEST_P(Production, FailsUndeclaredAndIsToldWhatToDeclare) {
  const Finished finished = run(GetParam().undeclared + Words{"!*/shapes"});
  EXPECT_EQ(finished.exit_code, GetParam().advice.empty() ? 0 : 1);
  EXPECT_THAT(finished.out, HasSubstr(GetParam().advice));
}

TEST_P(Production, StillFailsWhenOnePercentOff) {
  // Of a sum, even the ordinary data shows it.
  const std::string& family = GetParam().cases[0];
  const std::string cases = operation_of(family).uses_accumulator ? family + "*/random" : family;
  const Finished finished = run_program(Words{"run", cases, "--no-shrink", "--reproducers", "", "--backend",
                                              test_module("production") + ":" + GetParam().kernel + "+"} +
                                        GetParam().declared);
  EXPECT_EQ(finished.exit_code, 1) << finished.out;
  EXPECT_EQ(finished.count("crash"), 0);
}

Words like(const char* preset) { return {"--like", preset}; }

const Words kGroups{"quantize/*-e4m3/1x128", "quantize/*-e4m3fnuz/1x128", "quantize/*-e4m3/mx32-rceil"};

INSTANTIATE_TEST_SUITE_P(Kernels, Production,
                         testing::ValuesIn(std::vector<ProductionKernel>{
                             {"ratio",
                              "ratio",
                              {"matmul/e4m3-e4m3-bf16/1x128-128x128", "matmul/e4m3-e4m3-f32/1x128"},
                              like("fbgemm-blockwise"),
                              like("triton-dot"),
                              "--like fbgemm-blockwise"},
                             {"column_scale_first",
                              "column-scale-first",
                              {"matmul/e4m3-e4m3-bf16/row", "matmul/e4m3-e4m3-f32/row"},
                              like("cutlass-rowwise") + Words{"--bit-exact"},
                              like("cublaslt") + Words{"--bit-exact"},
                              "--like cutlass-rowwise"},
                             {"dequantized_matmul",
                              "dequantized",
                              {"matmul/e4m3-e4m3-bf16/row", "matmul/e4m3-e4m3-bf16/1x128-128x128",
                               "matmul/e4m3-e4m3-bf16/mx32"},
                              like("dequantize-to-bf16"),
                              {},
                              "--declare operands=bf16"},
                             {"dequantized_cache",
                              "dequantized",
                              {"attention/e4m3-bf16", "attention/e4m3-f32"},
                              like("dequantize-to-bf16"),
                              {},
                              "--like dequantize-to-bf16"},
                             {"atomics_matmul",
                              "atomics",
                              {"matmul/e4m3-e4m3-bf16/tensor", "matmul/e4m3-e4m3-bf16/1x128"},
                              like("splits-in-bf16"),
                              {},
                              "--like splits-in-bf16"},
                             {"atomics_attention",
                              "atomics",
                              {"attention/e4m3-bf16"},
                              like("splits-in-bf16"),
                              {},
                              "--like splits-in-bf16"},
                             {"late_bias",
                              "late-bias",
                              {"matmul/e4m3-e4m3-bf16/row", "matmul/e4m3-e4m3-f16/tensor"},
                              like("marlin"),
                              {},
                              "--declare bias=after-rounding"},
                             {"deepgemm", "deepgemm", kGroups, like("deepgemm"), {}, "--like deepgemm"},
                             {"vllm", "vllm", kGroups, like("vllm-group-quant"), like("aiter-group-quant"),
                              "--like vllm-group-quant"},
                             {"scale_floor",
                              "scale-floor",
                              kGroups,
                              {"--declare", "scale_floor=1e-12"},
                              {},
                              "--declare scale_floor=1e-12"},
                             {"nvfp4", "nvfp4", {"quantize/*/nvfp4"}, like("torchao-nvfp4"), {}, ""},
                             {"fast_math",
                              "fast-math",
                              {"div/e4m3", "tanh", "silu"},
                              like("gpu-fast-math"),
                              {},
                              "--like gpu-fast-math"},
                         }),
                         [](const auto& row) { return row.param.name; });

TEST(Presets, ATensorOfZerosMayHaveATensorScaleOfZero) {
  Problem problem{.op = "quantize", .attributes = {{"block", "1x16"}, {"scale_rule", "amax"}}};
  problem.add_input("x", kBf16, {1, 16});
  problem.add_out({&kE2m1, Rounding::nearest_even, Overflow::saturate}, {1, 16});
  problem.add_output("scale", kUe4m3, {1, 1});
  problem.add_output("tensor_scale", kF32, {1});
  const auto fails_with = [&](double block_scale) {
    const Outputs outputs{{Tensor(problem.outputs[0])},
                          output_with_values(problem.outputs[1], {block_scale}),
                          {Tensor(problem.outputs[2])}};
    return judge(problem, outputs, declared({{"like", "torchao-nvfp4"}})).failed();
  };
  EXPECT_FALSE(fails_with(0));
  EXPECT_FALSE(fails_with(0x1p-6));
  EXPECT_TRUE(fails_with(kNan));
}

TEST(Presets, EachIsListedWithItsSourceAndYieldsToOtherKeys) {
  const std::string listed = run_program({"presets"}).out;
  for (const Preset& preset : presets()) {
    EXPECT_NO_THROW(declared({{"like", std::string(preset.name)}}));
    EXPECT_THAT(listed, AllOf(HasSubstr(std::string(preset.name)), HasSubstr(std::string(preset.source))));
  }
  const Scratch scratch;
  Declaring declaring;
  declaring.add(
      "declare",
      scratch.write("d.toml", "format = 1\naccumulator.promote_every = 64\nLike = ' FBGEMM_blockwise'\n"));
  const Declaration from_file = declaration_of(declaring.keys());
  EXPECT_EQ(from_file.matmul->scale_order, ScaleOrder::ratio);
  EXPECT_EQ(from_file.accumulator->promote_every, 64);
}

TEST(Presets, AMistakeInAnArgumentIsNamed) {
  for (const auto& [flags, text] : std::vector<std::pair<Words, std::string>>{
           {like("deep"), "deepgemm"},
           {{"--declare", "operand=bf16"}, "operands"},
           {{"--declare", "e4m3fnuz_max=230"}, "224 or 240"},
           {{"--must-catch", "0"}, "above 0"},
           {{"--must-catch", "1%"}, "must_catch is '1%'"},
           {like("fbgemm-blockwise") + Words{"--bit-exact"}, "no bit-exact model"}}) {
    const Finished finished = run_program(Words{"run", "neg"} + flags);
    EXPECT_EQ(finished.exit_code, 2) << text;
    EXPECT_THAT(finished.err, HasSubstr(text));
  }
}

TEST(Advice, NamesTheFormatOfTheProbabilities) {
  for (const auto& [kernel, format] :
       Properties{{"right-bf16-probabilities", "bf16"}, {"right-fp8-probabilities", "e4m3"}}) {
    const Finished finished =
        run_program({"run", "attention/e4m3-bf1*", "!*/shapes", "--backend", "faulty:" + kernel, "--declare",
                     "probabilities=f32", "--reproducers", ""});
    EXPECT_THAT(finished.out, HasSubstr("right for --declare probabilities=" + format));
  }
}

TEST(UsualMethods, GetTheSuitesShapesAndTheirTightestTolerance) {
  const std::string table = run_program({"faults", "--usual-methods", "--tier", "smoke", "causal-sees-next",
                                         "maximum-starts-at-zero"})
                                .out;
  EXPECT_THAT(table, testing::ContainsRegex("causal-sees-next +smoke +caught +caught"));
  EXPECT_THAT(table, testing::ContainsRegex("maximum-starts-at-zero +\\w+ +- +-"));
}

}  // namespace
}  // namespace fpconform
