#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

const std::string kCase = "convert/f32-e4m3/rne-sat/ties";

void expect_usage_error(const Words& arguments, const std::string& message) {
  const Finished run = run_program(arguments);
  EXPECT_EQ(run.exit_code, 2) << message;
  EXPECT_THAT(run.err, HasSubstr(message));
  EXPECT_EQ(std::ranges::count(run.err, '\n'), 1) << run.err;
  EXPECT_EQ(run.out, "");
}

TEST(CommandLine, BadArgumentsGetOneLineAndExit2) {
  expect_usage_error({}, "no command given");
  expect_usage_error(
      {"ran"},
      "unknown command 'ran': use one of devices, presets, testbench, list, run, export, verify, probe, "
      "qualify, faults, "
      "merge, compare, report");
  expect_usage_error({"run", "--teir", "smoke"}, "--teir");
  expect_usage_error({"run", "--tier", "huge"}, "use one of smoke, standard, full");
  expect_usage_error({"run", "--seed", "1.5"}, "--seed is '1.5': use a whole number");
  expect_usage_error({"run", "--jobs", "0"}, "from 1 to 256");
  expect_usage_error({"run", "--shard", "4/4"}, "I of --shard I/N is '4': use a whole number from 0 to 3");
  expect_usage_error({"run", "--duration", "soon"}, "such as 30m");
  expect_usage_error({"run", "--html", ""}, "--html is empty");
  expect_usage_error({"compare", "one.json"}, "compare takes two");
  expect_usage_error({"run", "--accumulator", "h100"}, "hopper-fp8");
  expect_usage_error({"run", "--require-target", " "}, "--require-target is empty");
  expect_usage_error({"run", "convert/f32-e4m3/rne"}, "and then -sat or -nosat");
  expect_usage_error({"run", "convert/f32-e4m3/rne-sat/tie"}, "after convert/f32-e4m3/rne-sat/ comes");
  expect_usage_error({"run", "*/exhaustive"}, "add --tier full");
  expect_usage_error({"run", "line\nbreak"}, "matches no case");
}

TEST(CommandLine, BadBackendsGetOneLineAndExit2) {
  const Scratch scratch;
  expect_usage_error({"run", "--backend", "cpuu"}, "'cpuu' is neither a backend nor a file: use cpu, ");
  expect_usage_error({"run", "--backend", "cpu:mmx"}, "no instruction set 'mmx'");
  expect_usage_error({"run", "--backend", scratch.write("text.so", "text")}, "cannot use the backend");
  expect_usage_error({"run", "--backend", test_module("future")}, "ABI version 99");
  expect_usage_error({"run", "--backend", test_module("nameless")}, "does not export fpconform_get_backend");
}

TEST(CommandLine, BadFilesGetOneLineAndExit2BeforeAnythingRuns) {
  const Scratch scratch;
  expect_usage_error({"run", "--waivers", scratch.path("none.toml")}, "No such file");
  expect_usage_error({"run", "--waivers", scratch.write("w.toml", "format = 1\n[[waiver")}, "w.toml:2");
  expect_usage_error({"run", "--declare", scratch.write("d.toml", "format = 1\nulps = 3")},
                     "d.toml:2: unknown key");
  expect_usage_error({"run", "--json", scratch.path("no/folder.json")}, "cannot write");
}

TEST(CommandLine, HelpAndVersionExit0) {
  EXPECT_THAT(run_program({"--version"}).out, testing::StartsWith("fpconform "));
  const Finished help = run_program({"run", "--help"});
  EXPECT_EQ(help.exit_code, 0);
  EXPECT_THAT(help.out, HasSubstr("--require-target"));
}

TEST(CommandLine, ListPrintsOneIdALineWhateverTheLetterCase) {
  EXPECT_EQ(run_program({"list", " Convert/F32-E4M3/rne-sat/ti* ", "--tier", "SMOKE"}).out, kCase + "\n");
}

TEST(CommandLine, DevicesNamesEachBackendOrWhyItIsMissing) {
  const Finished devices = run_program({"devices"});
  EXPECT_EQ(devices.exit_code, 0);
  EXPECT_THAT(devices.out, HasSubstr("cpu: target cpu, hardware"));
  EXPECT_THAT(devices.out, HasSubstr("onednn: "));
  EXPECT_THAT(run_program({"devices", "--device", "5"}).out,
              HasSubstr("cpu: unavailable: there is no device 5"));
}

TEST(CommandLine, TheJsonReportRecordsWhatWasTested) {
  const Finished run = run_program({"run", kCase, "--seed", "9", "--accumulator", "hopper-fp8:128"});
  EXPECT_EQ(run.exit_code, 0);
  EXPECT_EQ(run.report["format"], 1);
  EXPECT_EQ(run.report["seed"], 9);
  const nlohmann::json& backend = run.report["backends"][0];
  EXPECT_NE(backend["device"], "");
  EXPECT_TRUE(backend["versions"].contains("highway"));
  EXPECT_EQ(backend["declaration"]["accumulator.promote_every"], "128");
  const nlohmann::json result = run.results().at(0);
  EXPECT_EQ(result["case"], kCase);
  EXPECT_EQ(result["backend"], "cpu");
  EXPECT_EQ(result["target"], "cpu");
  EXPECT_EQ(result["evidence"], "hardware");
  EXPECT_EQ(result["status"], "pass");
  EXPECT_EQ(result["strength"]["pinned"], 756);
}

TEST(CommandLine, ARequiredTargetMustBeThere) {
  EXPECT_EQ(run_program({"run", kCase, "--require-target", "CPU"}).exit_code, 0);
  const Finished by_flag = run_program({"run", kCase, "--require-target", "gfx1250"});
  EXPECT_EQ(by_flag.exit_code, 3);
  EXPECT_THAT(by_flag.out, HasSubstr("required target gfx1250 is absent"));
  EXPECT_EQ(run_program({"run", kCase, "--require-target", "cpu"}, {"FPCONFORM_REQUIRE_TARGET=cpu, sm_90"})
                .exit_code,
            3);
  EXPECT_EQ(run_program({"run", kCase}, {"FPCONFORM_REQUIRE_TARGET="}).exit_code, 0);
}

TEST(CommandLine, ADeclarationChangesTheVerdict) {
  const Scratch scratch;
  const std::string file = scratch.write("d.toml", "format = 1\nsaturated_infinity = 'nonfinite'\n");
  EXPECT_EQ(run_program({"run", "convert/f32-e4m3/rne-sat/overflow"}).exit_code, 0);
  EXPECT_EQ(run_program({"run", "convert/f32-e4m3/rne-sat/overflow", "--declare", file, "--reproducers", ""})
                .exit_code,
            1);
}

TEST(CommandLine, AVerdictThatProvesLittleIsWeakAndNoPass) {
  const Finished run = run_program(
      {"run", "matmul/e4m3-e4m3-bf16/tensor/random/256x256x1024", "--accumulator", "fp16", "--worst-case"});
  EXPECT_EQ(run.count("weak"), 1);
  EXPECT_EQ(run.exit_code, 77);
}

TEST(CommandLine, AModuleInCIsRunAndCountsAsEmulatedUnlessItSaysOtherwise) {
  const Finished run =
      run_program({"run", "convert/bf16-f32", "!*/shapes", "--backend", test_module("minimal")});
  EXPECT_EQ(run.exit_code, 0);
  EXPECT_EQ(run.count("pass"), 2);
  EXPECT_EQ(run.count("unsupported"), 5);
  EXPECT_EQ(run.results().at(0)["evidence"], "emulated");
  EXPECT_EQ(run_program({"run", "neg", "--backend", test_module("minimal")}).exit_code, 77);
}

TEST(CpuBackend, PassesTheSmokeTierOnEveryInstructionSetOfThisMachine) {
  const std::string offer = run_program({"run", "--backend", "cpu:none"}).err;
  const Words sets = split(offer.substr(offer.find("use one of") + 10), ',');
  ASSERT_FALSE(sets.empty());
  for (const std::string& set : sets) {
#ifdef __SANITIZE_ADDRESS__
    // Instrumented, the tier takes a minute, so the sets share it out.
    const std::string shard = std::to_string(&set - sets.data()) + "/" + std::to_string(sets.size());
#else
    const std::string shard = "0/1";
#endif
    const Finished run = run_program({"run", "--tier", "smoke", "--backend", "cpu:" + set, "--shard", shard});
    EXPECT_EQ(run.count("pass"), run.report["planned"]) << run.out;
    EXPECT_EQ(run.results().at(0)["implementations"][0], "highway:" + set);
  }
}

}  // namespace
}  // namespace fpconform
