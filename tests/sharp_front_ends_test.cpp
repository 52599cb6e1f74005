// Each front end has the sharp tests.

#include "files/safetensors.h"
#include "fpconform/gtest.h"
#include "operations/operation.h"
#include "tests/program.h"
#include "tests/sharp_support.h"

namespace fpconform {
namespace {

using testing::Contains;
using testing::HasSubstr;

class SharpFrontEnds : public testing::Test {
 protected:
  Finished verify(const Problem& problem, const Outputs& outputs, const Words& flags) const {
    Dump dump = dump_of(problem);
    dump.tensors["out"] = raw_tensor(outputs[0].tensor);
    return run_program(Words{"verify", scratch.write("dump.safetensors", safetensors_bytes(dump))} + flags);
  }

  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  const Words as_fast{"--like", "torch-rowwise-fast"};
  Scratch scratch;
};

TEST_F(SharpFrontEnds, VerifyHasThemUnlessTheWorstCaseIsAskedFor) {
  const Problem problem = row_scaled(DataKind::normal, 2048, 32, 32);
  const Outputs cut = rounded_outputs(problem, sums_of(problem, fast), Rounding::toward_zero);
  const Finished sharp = verify(problem, cut, as_fast);
  EXPECT_EQ(sharp.exit_code, 1);
  EXPECT_THAT(sharp.out, AllOf(HasSubstr("[other-rounding]"), HasSubstr("--worst-case"),
                               HasSubstr("--like torch-rowwise-fast")));
  EXPECT_EQ(verify(problem, cut, as_fast + Words{"--worst-case"}).statuses(), Words{"weak"});
}

TEST_F(SharpFrontEnds, AFailureNamesTheArgumentThatItWouldPassWith) {
  const Problem problem = row_scaled(DataKind::normal, 4096, 32, 32);
  const Finished run =
      verify(problem, rounded_outputs(problem, sums_of(problem, fast)), {"--like", "torch-rowwise"});
  EXPECT_THAT(run.out, HasSubstr("right for --accumulator hopper-fp8 or"));
  EXPECT_EQ(run.results().at(0).at("passes_with").at(0).at("value"), "hopper-fp8");
}

TEST_F(SharpFrontEnds, MustCatchFailsAVerdictThatTheUnitsOwnLossBlunts) {
  for (const auto& [kind, due] : {std::pair{DataKind::normal, 0}, {DataKind::positive, 1}}) {
    const Problem problem = row_scaled(kind, 4096, 32, 32);
    const Finished run = verify(problem, rounded_outputs(problem, sums_of(problem, fast)),
                                as_fast + Words{"--must-catch", "0.01"});
    EXPECT_EQ(run.exit_code, due) << run.out;
    EXPECT_EQ(run.out.find("[too-weak]") != std::string::npos, due == 1);
  }
}

TEST_F(SharpFrontEnds, TheMatcherHasThem) {
  const Problem problem = row_scaled(DataKind::normal, 512, 16, 32);
  const Outputs outputs = rounded_outputs(problem, all_times(sums_of(problem), 1.01));
  const auto array = [](const Tensor& tensor) {
    return gtest::Array{std::string(tensor.format().name), tensor.spec().shape, tensor.bytes().data()};
  };
  std::map<std::string, gtest::Array> inputs;
  for (const Tensor& input : problem.inputs) inputs[input.spec().name] = array(input);
  EXPECT_THAT(array(outputs[0].tensor), testing::Not(gtest::ConformsTo(inputs, {{"like", "cublaslt"}})));
  EXPECT_THAT(array(outputs[0].tensor),
              gtest::ConformsTo(inputs, {{"like", "cublaslt"}, {"worst_case", "true"}}));
}

TEST_F(SharpFrontEnds, TheSuitesRandomCasesHaveThem) {
  const Words run{"run",           "matmul/e4m3-e4m3-bf16/*/random",
                  "--backend",     "faulty:output-truncated",
                  "--accumulator", "hopper-fp8",
                  "--reproducers", ""};
  EXPECT_THAT(run_program(run).statuses(), testing::Each("fail"));
  EXPECT_THAT(run_program(run + Words{"--worst-case"}).statuses(), Contains("pass"));
}

}  // namespace
}  // namespace fpconform
