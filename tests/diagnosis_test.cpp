// The catalogue of faults, and what a failure says about itself.

#include <set>

#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

struct Diagnosed {
  Finished run;
  std::set<std::string> causes;
  std::vector<nlohmann::json> reproducers;
};

Diagnosed diagnosed(const std::string& backend, const std::string& pattern, const std::string& folder) {
  Diagnosed found{run_program({"run", pattern, "!*/shapes", "--backend", backend, "--reproducers", folder})};
  for (const nlohmann::json& result : found.run.results()) {
    if (result.contains("cause")) found.causes.insert(result["cause"]["id"]);
    if (result.contains("reproducer")) found.reproducers.push_back(result["reproducer"]);
  }
  return found;
}

TEST(Diagnosis, OneBugIsOneFindingWithAReproducerThatReplays) {
  const Scratch scratch;
  const std::string kernel = "faulty:k-tail-of-32-dropped";
  const Diagnosed found = diagnosed(kernel, "matmul/e4m3-e4m3-bf16/mx32", scratch.path("least"));
  EXPECT_GT(found.run.count("fail"), 8);
  EXPECT_THAT(found.causes, testing::ElementsAre("k-tail-dropped"));
  ASSERT_EQ(found.reproducers.size(), 1);
  EXPECT_LE(found.reproducers[0]["terms"].get<int>(), 2);

  const std::string file = found.reproducers[0]["file"];
  const Diagnosed again = diagnosed(kernel, file, "");
  EXPECT_EQ(again.run.exit_code, 1);
  EXPECT_EQ(again.run.results()[0]["strength"]["outputs"], 1);
  EXPECT_EQ(diagnosed("cpu", file, "").run.exit_code, 0);
}

TEST(Diagnosis, AConversionShrinksToOneElement) {
  const Diagnosed found = diagnosed("faulty:through-f16", "convert/f32-e4m3/rne-sat", "");
  EXPECT_THAT(found.causes, testing::ElementsAre("rounds-twice"));
  ASSERT_EQ(found.reproducers.size(), 1);
  EXPECT_EQ(found.reproducers[0]["shapes"], "x [1]");
  EXPECT_THAT(found.run.out, HasSubstr("rounded twice, first to f16"));
}

TEST(Diagnosis, BlamesNoTensorThatTheOutputsSayNothingAbout) {
  const Diagnosed found =
      diagnosed("faulty:packed-scales-sign-extended-b", "matmul/e4m3-e4m3-bf16/mx32/b-only/16x16x128", "");
  EXPECT_THAT(found.run.out, HasSubstr("a byte of scale_b is sign-extended"));
}

TEST(Diagnosis, SaysSoWhenNoExplanationFits) {
  const Diagnosed found = diagnosed("faulty:carry-lost", "convert/f32-e4m3/rne-sat/ties", "");
  EXPECT_THAT(found.causes, testing::ElementsAre("unknown"));
  EXPECT_THAT(found.run.out, HasSubstr("no known explanation"));
}

TEST(Diagnosis, AFolderThatCannotBeWrittenCostsOnlyTheFile) {
  const Scratch scratch;
  const Diagnosed found =
      diagnosed("faulty:through-f16", "convert/f32-e4m3/rne-sat/ties", scratch.write("file", "") + "/least");
  EXPECT_EQ(found.run.exit_code, 1);
  EXPECT_THAT(found.run.out, HasSubstr("the smallest case was not saved"));
}

TEST(Faults, ASurvivorFailsTheSurvey) {
  // Only a long K shows this one, and the smoke tier has none.
  const Finished survey = run_program({"faults", "eight-splits-lose-rest", "--tier", "smoke"});
  EXPECT_EQ(survey.exit_code, 1);
  EXPECT_THAT(survey.out, HasSubstr("SURVIVES"));
  EXPECT_EQ(run_program({"faults", "no-such-fault"}).exit_code, 2);
}

TEST(Faults, LeavesOutTheKernelsThatFollowAnExclamationMark) {
  const Finished survey = run_program({"faults", "!fp4-*", "*-ties-away", "--tier", "smoke"});
  EXPECT_THAT(survey.out, HasSubstr("f16-ties-away"));
  EXPECT_THAT(survey.out, testing::Not(HasSubstr("fp4-ties-away")));
  EXPECT_EQ(run_program({"faults", "!*"}).exit_code, 2);
  EXPECT_EQ(run_program({"faults", "!no-such-fault"}).exit_code, 2);
}

}  // namespace
}  // namespace fpconform
