// `fpconform qualify` on a simulator of a chip that it has never heard of, and the archive that it leaves.

#include "engine/gate/gate.h"
#include "reports/files.h"
#include "reports/terminal.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class SignOff : public testing::Test {
 protected:
  Finished qualify(const std::string& archive, const std::string& design, const Words& more) const {
    const Words command{"qualify",
                        "convert/f32-bf16/rne-nosat/ties",
                        "matmul/e4m3-e4m3-f32/unscaled/neutral",
                        "--tier",
                        "smoke",
                        "--jobs",
                        "1",
                        "--to",
                        archive,
                        "--backend",
                        test_module("new_chip") + design};
    return Program(command + more, {}, PROGRAM_PATH, scratch.path("")).wait();
  }
  RunReport report_in(const std::string& archive) const { return read_json_report(scratch.path(archive)); }

  Scratch scratch;
  const Words simulated{"--require-target", "npu1:emulated"};
};

TEST_F(SignOff, ASimulatorQualifiesOnlyIfItIsRequiredAsOne) {
  const Finished unasked = qualify("a.zip", "", {});
  EXPECT_EQ(unasked.exit_code, 3);
  EXPECT_THAT(unasked.out, HasSubstr("--require-target npu1:emulated"));
  const Finished asked = qualify("a.zip", "", simulated + Words{"--bit-exact", "--duration", "1s"});
  ASSERT_EQ(asked.exit_code, 0) << asked.out << asked.err;
  EXPECT_THAT(asked.out, HasSubstr("A simulator met this required target, and no hardware did: npu1"));
  const RunReport report = report_in("a.zip");
  EXPECT_GT(report.count(Agreement::agrees), 0);
  EXPECT_EQ(report.backends.at(0).declaration.sums, SumCheck::bit_exact);
  EXPECT_GT(report.results.at(0).launches.count, 4);
  // However often a case is launched, its inputs count once.
  EXPECT_EQ(report.results.at(0).coverage.at(0).inputs, report.results.at(0).verdict.strength.outputs);
  EXPECT_THAT(file_in_zip_archive(scratch.path("a.zip"), "coverage.txt"), HasSubstr("tie EMPTY"));
  EXPECT_FALSE(std::filesystem::exists(scratch.path("a.zip.journal")));
}

TEST_F(SignOff, ADifferenceFailsItThoughEveryCasePassesAndSoDoesAResumedRun) {
  const Words journaled = simulated + Words{"--journal", "journal"};
  const Finished differing = qualify("bad.zip", ":truncating", journaled);
  EXPECT_EQ(differing.exit_code, 1) << differing.out;
  EXPECT_THAT(differing.out, ContainsRegex("DIFFERS .*toward-zero +nearest-even"));
  const RunReport report = report_in("bad.zip");
  EXPECT_EQ(report.count(Status::pass), report.planned);
  for (const char* saved : {"bad.zip", "journal"})
    EXPECT_THAT(run_program({"report", scratch.path(saved)}).out, HasSubstr("\nFAILED: ")) << saved;

  const std::string lines = read_file(scratch.path("journal"));
  scratch.write("journal", lines.substr(0, lines.find('\n', lines.find('\n') + 1) + 1));
  const Finished resumed = qualify("again.zip", ":truncating", journaled + Words{"--resume"});
  EXPECT_THAT(resumed.err, HasSubstr("going on after 1 results"));
  EXPECT_EQ(resumed.exit_code, 1);
  EXPECT_EQ(file_in_zip_archive(scratch.path("again.zip"), "coverage.txt"),
            file_in_zip_archive(scratch.path("bad.zip"), "coverage.txt"));

  const Finished declared_so =
      qualify("good.zip", ":truncating", simulated + Words{"--declare", "accumulator.rounding=toward-zero"});
  EXPECT_EQ(declared_so.exit_code, 0) << declared_so.out;
  const Finished compared = run_program({"compare", scratch.path("good.zip"), scratch.path("bad.zip")});
  EXPECT_EQ(compared.exit_code, 1);
  EXPECT_THAT(compared.out, HasSubstr("differs from its declaration"));
}

TEST_F(SignOff, AWaiverOfTheCaseBehindAQuestionExcusesItsDifference) {
  const Words command{"qualify",
                      "convert/f32-e4m3/rne-sat/ties",
                      "--backend",
                      "faulty:through-f16",
                      "--jobs",
                      "1",
                      "--require-target",
                      "faulty:emulated",
                      "--to",
                      "a.zip"};
  EXPECT_EQ(Program(command, {}, PROGRAM_PATH, scratch.path("")).wait().exit_code, 1);
  const int64_t differing = report_in("a.zip").count(Agreement::differs);
  const std::string waivers = scratch.write("w.toml",
                                            "format = 1\n[[waiver]]\nname = 'twice'\nreason = 'known'\ncases "
                                            "= ['convert/*']\nsignature = ['rounded-through-f16']\n");
  const Finished waived =
      Program(command + Words{"--waivers", waivers}, {}, PROGRAM_PATH, scratch.path("")).wait();
  EXPECT_THAT(waived.out, HasSubstr("The waiver twice excuses a difference in rounding"));
  EXPECT_EQ(report_in("a.zip").count(Agreement::differs), differing - 1);
}

RunReport qualification_with(Agreement agreement) {
  RunReport report{
      .backends = {{.name = "chip", .available = true, .probed = {{"sticky", "x", "y", agreement}}}},
      .results = {{.id = "neg/e4m3/a", .backend = "chip", .status = Status::pass}},
      .planned = 1,
      .is_qualification = true};
  decide(report);
  return report;
}

TEST(ProbeRows, CannotTellNeverLooksLikeAgreement) {
  const RunReport open = report_from_json(json_report(qualification_with(Agreement::cannot_tell)));
  EXPECT_EQ(open.exit_code, ExitCode::passed);
  EXPECT_THAT(terminal_report(open, {}),
              testing::AllOf(HasSubstr("CANNOT TELL"), HasSubstr("Unconfirmed: On 1 of 1"),
                             testing::Not(HasSubstr("agrees"))));
  EXPECT_THAT(markdown_report(open), HasSubstr("| **cannot tell** |"));
  EXPECT_THAT(junit_report(open), HasSubstr("<skipped message=\"cannot tell: sticky"));
  EXPECT_THAT(terminal_report(qualification_with(Agreement::agrees), {}),
              testing::Not(HasSubstr("Unconfirmed")));
  EXPECT_THAT(junit_report(qualification_with(Agreement::differs)),
              HasSubstr("<failure message=\"differs: sticky"));
}

TEST(Budgets, ARunMayLeaveCasesOutButAQualificationMayNot) {
  RunReport report = qualification_with(Agreement::agrees);
  report.results.push_back({.id = "abs/e4m3/a", .backend = "chip", .was_left_out = true});
  report.planned = 2;
  report.budget = 600;
  report = report_from_json(json_report(report));
  EXPECT_EQ(exit_code_of(report), ExitCode::interrupted);
  EXPECT_THAT(terminal_report(report, {}),
              ContainsRegex("left out 1 of 2 cases.*no qualification.*: abs/e4m3\n"));
  EXPECT_THAT(junit_report(report), HasSubstr("<error message=\"incomplete: the budget"));
  report.is_qualification = false;
  EXPECT_EQ(exit_code_of(report), ExitCode::passed);
}

TEST(Unsupported, IsSplitByWhatTheBackendSaysAndNeverByAGuess) {
  const Scratch scratch;
  const Finished run = run_program({"run", "convert/f32-bf16/rtz-nosat/ties", "convert/f32-bf16/rne-sat/ties",
                                    "convert/f32-e4m3/rne-sat/ties", "convert/f32-e5m2/rne-sat/ties",
                                    "neg/e4m3/rne-sat/every-code", "--backend", test_module("new_chip"),
                                    "--markdown", scratch.path("md"), "--junit", scratch.path("xml")});
  for (const auto& [start, lack] : {std::pair{"convert/f32-bf16/rtz", "hardware"},
                                    {"convert/f32-bf16/rne", "kernel"},
                                    {"convert/f32-e4m3", "kernel"},
                                    {"convert/f32-e5m2", "hardware"},
                                    {"neg", ""}})
    EXPECT_EQ(run.results(start).at(0).value("lacks", ""), lack) << start;
  EXPECT_EQ(run.count("unsupported"), 5);
  EXPECT_EQ(run.report["lacks"], (nlohmann::json{{"hardware", 2}, {"kernel", 2}, {"unsaid", 1}}));
  const std::string counts =
      "5 unsupported (2 not on the chip, 2 without a kernel, 1 for a reason not given)";
  EXPECT_THAT(run.out, HasSubstr(counts));
  EXPECT_THAT(run_program({"report", scratch.write("json", run.report.dump())}).out, HasSubstr(counts));
  EXPECT_THAT(read_file(scratch.path("md")), HasSubstr("| not-on-chip | no-kernel | unsupported |"));
  EXPECT_THAT(read_file(scratch.path("xml")), HasSubstr("unsupported (no-kernel): the testbench"));
}

TEST(Archives, OfTheLastReleaseAreRead) {
  const std::string released = SOURCE_FOLDER "/tests/releases/0.2.0/qualification.zip";
  const Finished shown = run_program({"report", released});
  EXPECT_EQ(shown.exit_code, 0) << shown.err;
  EXPECT_THAT(shown.out, HasSubstr("faulty:through-f16"));
  EXPECT_THAT(run_program({"compare", released, released}).out, HasSubstr("unchanged: "));
}

TEST(Archives, ThatAreDamagedOrTooLargeAreRefusedByName) {
  const Scratch scratch;
  const std::string text = json_report(qualification_with(Agreement::agrees));
  const std::string whole = zip_archive({{"README.txt", "text"}, {"report.json", text}});
  const auto error_of = [&](const std::string& bytes) {
    return usage_error(
        [&] { EXPECT_EQ(file_in_zip_archive(scratch.write("a.zip", bytes), "report.json"), text); });
  };
  EXPECT_EQ(error_of(whole), "no error");
  EXPECT_THAT(error_of(zip_archive({{"other", ""}})), HasSubstr("has no report.json"));
  std::string huge = whole;
  huge[whole.rfind("PK\1\2") + 27] = 0x7F;
  EXPECT_THAT(error_of(huge), HasSubstr("larger than 1 GiB"));
  // A byte that is changed either does not matter, or is noticed.
  for (size_t at = 0; at < whole.size(); at += at < whole.size() - 160 ? 7 : 1) {
    EXPECT_THAT(error_of(whole.substr(0, at)), HasSubstr("damaged or cut off")) << at;
    std::string changed = whole;
    changed[at] = static_cast<char>(~changed[at]);
    error_of(changed);
  }
  const Finished refused = run_program({"report", scratch.write("cut.zip", whole.substr(0, 100))});
  EXPECT_EQ(refused.exit_code, 2);
  EXPECT_THAT(refused.err, HasSubstr("cut.zip: the archive is damaged or cut off"));
}

}  // namespace
}  // namespace fpconform
