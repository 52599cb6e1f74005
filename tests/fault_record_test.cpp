// `fpconform faults --expect`, which holds the survey of planted faults to a record.

#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

class FaultRecordFile : public testing::Test {
 protected:
  Finished survey(const Words& faults, const std::string& lines) const {
    return run_program(
        Words{"faults", "--tier", "smoke", "--expect", scratch.write("record.toml", "format = 1\n" + lines)} +
        faults);
  }

  void expect_departure(const std::string& fault, const std::string& record,
                        const std::string& departure) const {
    const Finished finished = survey({fault}, fault + " = {" + record + "}");
    EXPECT_EQ(finished.exit_code, 1) << departure;
    EXPECT_THAT(finished.out, HasSubstr("NOT AS RECORDED " + fault + ": " + departure));
  }

  Scratch scratch;
};

TEST_F(FaultRecordFile, ALossFailsTheSurvey) {
  EXPECT_EQ(survey({"carry-lost"}, R"(carry-lost = {caught = "smoke"})").exit_code, 0);
  expect_departure("carry-lost", R"(caught = "smoke", cause = "smoke")", "it has lost its cause");
  expect_departure("carry-lost", R"(caught = "smoke", narrow = "smoke")",
                   "it is no longer caught when narrow");
}

TEST_F(FaultRecordFile, AGainThatIsNotRecordedFailsTheSurvey) {
  expect_departure("through-f16", R"(caught = "smoke")", "it has gained its cause");
  expect_departure("through-f16", R"(caught = "smoke", cause = "standard")", "it has gained its cause");
  expect_departure("through-f16", R"(caught = "standard", cause = "smoke")",
                   "the smoke tier catches it first");
  expect_departure("bias-dropped", R"(caught = "smoke", cause = "smoke")", "it is now caught when narrow");
  expect_departure("through-f16", "", "it has no record");
}

TEST_F(FaultRecordFile, AFaultThatWasNotTriedIsNotAsRecorded) {
  const auto exit_code_if_caught_by = [&](const std::string& tier) {
    return survey({"carry-lost", "one-tile-repeated"},
                  "carry-lost.caught = 'smoke'\none-tile-repeated.caught = '" + tier + "'")
        .exit_code;
  };
  EXPECT_EQ(exit_code_if_caught_by("full"), 0);
  EXPECT_EQ(exit_code_if_caught_by("smoke"), 1);
  expect_departure("one-tile-repeated", R"(caught = "smoke")", "it was not tried");
  EXPECT_EQ(run_program({"faults", "one-tile-repeated"}).exit_code, 77);
}

TEST_F(FaultRecordFile, ALineThatMeansNothingIsRefused) {
  for (const char* line :
       {"no-such-fault.caught = 'smoke'", "carry-lost.cought = 'smoke'", "carry-lost.caught = 'soon'"}) {
    const Finished finished = survey({"carry-lost"}, line);
    EXPECT_EQ(finished.exit_code, 2) << line;
    EXPECT_THAT(finished.err, HasSubstr("record.toml:2: "));
  }
}

}  // namespace
}  // namespace fpconform
