// The cases of serving kernels, as the program exports and runs them.

#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

TEST(ServingCases, ComeBackFromFilesAndPassWithTheirReference) {
  const Scratch scratch;
  const std::string folder = scratch.path("cases");
  ASSERT_EQ(
      run_program({"export", "grouped-matmul/e4m3-e4m3-bf16/row*/edges", "grouped-matmul/*-e8m0-listed/mixed",
                   "grouped-matmul/*-zero/mixed", "paged-attention/bf16-*/stale-nan", "matmul/*/zero-points",
                   "matmul/*-offset/random", "matmul/*-nested/random", "quantize/bf16-*-range/random",
                   "rmsnorm-quantize/bf16-*/random", "silu-mul-quantize/*/random", "--to", folder})
          .exit_code,
      0);
  answer_all(folder);
  const Finished run = run_program({"verify", folder, "--require-outputs"});
  EXPECT_EQ(run.exit_code, 0) << run.out << run.err;
  EXPECT_GT(run.count("pass"), 80);
  EXPECT_EQ(run.count("pass"), std::ssize(run.results()));
}

TEST(ServingCases, AreWithheldFromAModuleThatDoesNotKnowTheirWords) {
  const Finished run =
      run_program({"run", "matmul/bf16-e4m3-bf16/row/random", "matmul/i8-i8-i32/*/extremes",
                   "attention/bf16-bf16/plain/random", "--backend", test_module("released_0_1_0_minimal")});
  EXPECT_EQ(run.exit_code, 77);
  for (const nlohmann::json& result : run.results())
    EXPECT_THAT(result["reason"].get<std::string>(), HasSubstr("understands"));
}

}  // namespace
}  // namespace fpconform
