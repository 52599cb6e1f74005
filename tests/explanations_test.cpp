// What a failure of a matmul or of attention comes with.

#include "diagnosis/advice.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::ElementsAre;

TEST(Matmul, AFailureNamesTheAccumulatorsThatWouldPass) {
  Problem problem{.op = "matmul"};
  add_values(problem, "a", kE4m3, {1, 2}, {256, 0x1p-6});
  add_values(problem, "b", kE4m3, {1, 2}, {1, 1});
  problem.add_out({&kF32}, {1, 1});
  const auto passing = [&](double out) {
    const Slice whole{problem, {output_with_values(problem.outputs[0], {out})}};
    Budget budget(costs_of(problem, {}));
    return settings_of(declarations_that_pass(declarations_to_try(whole, {}, ""), whole, {}, budget));
  };
  EXPECT_THAT(passing(256), testing::Contains(testing::Pair("accumulator", "hopper-fp8")));
  EXPECT_THAT(passing(256), testing::Not(testing::Contains(testing::Pair("accumulator", "cdna3"))));
  EXPECT_THAT(passing(300), ElementsAre());
}

TEST(Attention, AFailureShrinksAndReplays) {
  const Scratch scratch;
  const std::string kernel = "faulty:kv-heads-in-turn";
  const Finished run = run_program({"run", "attention/e4m3-bf16/plain/grouped-heads", "--backend", kernel,
                                    "--reproducers", scratch.path("least")});
  ASSERT_EQ(run.count("fail"), 1);
  const nlohmann::json reproducer = run.results().at(1).at("reproducer");
  EXPECT_THAT(reproducer["shapes"].get<std::string>(), testing::StartsWith("q [6,1,64], k [2,"));
  EXPECT_EQ(run_program({"run", reproducer["file"], "--backend", kernel, "--reproducers", ""}).exit_code, 1);
  EXPECT_EQ(run_program({"run", reproducer["file"]}).exit_code, 0);
}

}  // namespace
}  // namespace fpconform
