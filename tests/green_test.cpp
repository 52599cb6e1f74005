// What a green result requires, through each front end. The rows are in green_table.json, which
// python/test_green.py reads too. Their kernels are arguments of modules/unreliable.cpp.

#include <fmt/format.h>

#include <map>
#include <thread>

#include "engine/verify/case_files.h"
#include "fpconform/gtest.h"
#include "framework/platform/process.h"
#include "framework/platform/shared_library.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

std::string board_with(const std::string& kernel) { return test_module("unreliable") + ":" + kernel; }

Words run_on_board(const std::string& kernel) {
  return {"run", "neg/e4m3", "--backend", board_with(kernel), "--reproducers", ""};
}

// With GREEN_TEST_KERNEL set, this executable is also a user's GoogleTest program for that kernel.
bool register_users_suite() {
  const char* const kernel = std::getenv("GREEN_TEST_KERNEL");
  if (kernel == nullptr) return false;
  const fpconform_backend* const board = reinterpret_cast<decltype(&fpconform_get_backend)>(
      platform::SharedLibrary(test_module("unreliable")).symbol("fpconform_get_backend"))();
  backend::Limits limits{.features = {"strides"}};
  const fpconform_reply facts{&limits, [](void* context, const char* key, const char* value) {
                                static_cast<backend::Limits*>(context)->facts.emplace_back(key, value);
                              }};
  static void* state = nullptr;
  board->open(kernel, 0, &facts, &state);
  return gtest::detail::register_suite(
      "UsersSuite", __FILE__, __LINE__, limits, [=](const backend::Call& call) {
        const fpconform_reply ignored{nullptr, [](void*, const char*, const char*) {}};
        const fpconform_status status = board->run(state, &call.raw(), &ignored);
        if (status == FPCONFORM_UNSUPPORTED) throw backend::Unsupported("declined");
        if (status == FPCONFORM_UNAVAILABLE) throw backend::Unavailable("gone");
      });
}
[[maybe_unused]] const bool kHasUsersSuite = register_users_suite();

class Green : public testing::TestWithParam<nlohmann::json> {
 protected:
  static std::string kernel() { return GetParam()["kernel"]; }
  static int due() { return GetParam()["exit"]; }
  static Words required() {
    const std::string target = GetParam()["requires"];
    return {"FPCONFORM_REQUIRE_TARGET=" +
            (target.starts_with("TARGET") ? "board9" + target.substr(6) : target)};
  }

  Scratch scratch;
};

// By an access violation, or by SIGKILL.
constexpr int kCrashed = kOnWindows ? static_cast<int>(0xC0000005) : -9;

TEST_P(Green, Run) { EXPECT_EQ(run_program(run_on_board(kernel()), required()).exit_code, due()); }

TEST_P(Green, RunInProcess) {
  EXPECT_EQ(run_program(run_on_board(kernel()) + Words{"--in-process"}, required()).exit_code,
            kernel() == "crash@close" ? kCrashed : due());
}

TEST_P(Green, Shard) {
  // The other shard may hold the passes.
  EXPECT_EQ(run_program(run_on_board(kernel()) + Words{"--shard", "0/2"}, required()).exit_code,
            kernel() == "decline" ? 77 : due());
}

TEST_P(Green, Merge) {
  const Words files{scratch.path("0"), scratch.path("1")};
  run_program(run_on_board(kernel()) + Words{"--shard", "0/2", "--json", files[0]});
  run_program(run_on_board(kernel()) + Words{"--shard", "1/2", "--json", files[1]});
  EXPECT_EQ(run_program(Words{"merge"} + files, required()).exit_code, due());
}

// Against itself a run has no regression, so only what it lacks on its own can stop it.
TEST_P(Green, Compare) {
  const std::string now = scratch.path("now");
  run_program(run_on_board(kernel()) + Words{"--json", now});
  const bool has_failing_cases = kernel() == "miscompute" || kernel() == "exit";
  if (has_failing_cases) run_program(run_on_board("right") + Words{"--json", scratch.path("before")});
  EXPECT_EQ(
      run_program({"compare", has_failing_cases ? scratch.path("before") : now, now}, required()).exit_code,
      due());
}

TEST_P(Green, Ctest) {
  if (CMAKE_CROSSCOMPILING) GTEST_SKIP() << "CMake is a program of another system";
  scratch.write("CMakeLists.txt", fmt::format(R"(cmake_minimum_required(VERSION 3.22)
project(user NONE)
enable_testing()
add_executable(fpconform::program IMPORTED)
set_target_properties(fpconform::program PROPERTIES IMPORTED_LOCATION [[{}]])
include([[{}/cmake/AddTests.cmake]])
fpconform_add_test(NAME mine BACKEND [[{}]])
)",
                                              PROGRAM_PATH, SOURCE_FOLDER, board_with(kernel())));
  const std::string build = scratch.path("build");
  ASSERT_EQ(Program({"-S", scratch.path(""), "-B", build, "-G", CMAKE_GENERATOR,
                     std::string("-DCMAKE_MAKE_PROGRAM=") + CMAKE_MAKE_PROGRAM},
                    {}, CMAKE_PATH)
                .wait()
                .exit_code,
            0);
  const Finished run = Program({"--test-dir", build}, required(), CTEST_PATH).wait();
  const std::map<int, std::string> shown{{0, " Passed"}, {1, "*Failed"}, {3, "*Failed"}, {77, "*Skipped"}};
  EXPECT_THAT(run.out, HasSubstr(shown.at(due())));
}

TEST_P(Green, GoogleTest) {
  if (kernel() == "crash@close") GTEST_SKIP() << "a callable has no close";
  const std::string self = platform::program_path().string();
  const Finished run = Program({"--gtest_filter=UsersSuite.*"},
                               required() + Words{"GREEN_TEST_KERNEL=" + kernel()}, self.c_str())
                           .wait();
  // GoogleTest has no exit code for a skip, and shows it as a count of 0.
  const bool has_pass = run.out.find("[       OK ]") != std::string::npos;
  EXPECT_EQ(run.exit_code, due() == 0 || due() == 77 ? 0 : 1);
  if (run.exit_code == 0) {
    EXPECT_EQ(has_pass, due() == 0);
  }
}

TEST_P(Green, Verify) {
  if (kernel().find('@') != std::string::npos || kernel() == "exit") GTEST_SKIP() << "files have no process";
  const std::string folder = scratch.path("cases");
  run_program({"export", "convert/e4m3-f32/rne-nosat/every-code", "--hex", "--to", folder});
  if (kernel() != "decline") answer_all(folder);
  const std::filesystem::path own = find_case_files({folder}).at(0).parent_path();
  if (kernel() == "miscompute") scratch.write((own / "out.hex").string(), read_file(own / "x.hex"));
  const Words simulator = kernel() == "emulate" ? Words{"FPCONFORM_EMULATED=1"} : Words{};
  EXPECT_EQ(run_program({"verify", folder, "--ran-on", "board9"}, required() + simulator).exit_code, due());
  // Outputs from no named target meet no requirement.
  if (kernel() == "emulate") {
    EXPECT_EQ(run_program({"verify", folder}, required()).exit_code, 3);
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Green,
                         testing::ValuesIn(nlohmann::json::parse(read_file(SOURCE_FOLDER
                                                                           "/tests/green_table.json"))
                                               .get<std::vector<nlohmann::json>>()),
                         [](const auto& row) { return row.param["name"].template get<std::string>(); });

TEST(GreenMatcher, HoldsItsOutputsToTheRequiredTarget) {
  const std::array<float, 1> one{1};
  const gtest::Array array{"f32", {1}, one.data()};
  const auto matches = [&](const gtest::Options& options) {
    return testing::Value(array, gtest::ConformsTo({{"x", array}}, options));
  };
  set_variable("FPCONFORM_REQUIRE_TARGET", "board9");
  EXPECT_THROW(matches({{"op", "convert"}}), std::invalid_argument);
  EXPECT_TRUE(matches({{"op", "convert"}, {"ran_on", "board9"}}));
  const auto copy = [] { return generic::Real(1.0); };
  EXPECT_THROW(testing::Value(array, gtest::ConformsToReference(copy)), std::invalid_argument);
  EXPECT_THAT(array, gtest::ConformsToReference(copy, {{"ran_on", "board9"}}));
  set_variable("FPCONFORM_REQUIRE_TARGET", "");
}

TEST(GreenSimulator, IsNamedInTheReportOnlyWhereItMetTheRequirement) {
  const auto met_by_emulation = [](const std::string& kernel, const std::string& target) {
    return run_program(run_on_board(kernel) + Words{"--require-target", target})
        .report.value("met_by_emulation", Words{});
  };
  EXPECT_EQ(met_by_emulation("emulate", "Board9:Emulated"), Words{"board9"});
  EXPECT_EQ(met_by_emulation("emulate", "board9"), Words{});
  EXPECT_EQ(met_by_emulation("right", "board9:emulated"), Words{});
  // To allow a simulator does not take back a demand for hardware.
  EXPECT_EQ(
      run_program(run_on_board("emulate") + Words{"--require-target", "board9:emulated,board9"}).exit_code,
      3);
}

TEST(GreenMerge, AShardThatNeverHadItsDeviceFailsTheWhole) {
  const Scratch scratch;
  const Words files{scratch.path("0"), scratch.path("1")};
  const Words command = run_on_board("vanish@4+");
  run_program(command + Words{"--shard", "0/2", "--json", files[0]});
  run_program(command + Words{"--shard", "1/2", "--json", files[1]});
  // As if the board had served all of the first shard, and none of the second.
  for (const std::string& file : files) {
    nlohmann::json report = nlohmann::json::parse(read_file(file));
    report.erase("faults");
    for (nlohmann::json& result : report["results"]) {
      result.update(
          file == files[0]
              ? nlohmann::json{{"status", "pass"}, {"evidence", "hardware"}, {"lacked_device", false}}
              : nlohmann::json{{"status", "skipped"}, {"evidence", "none"}, {"lacked_device", true}});
    }
    scratch.write(file, report.dump());
  }
  const Finished merged = run_program(Words{"merge"} + files);
  EXPECT_EQ(merged.exit_code, 1);
  EXPECT_THAT(merged.out, HasSubstr("had no device in shard 1/2"));
}

class FaultAtEachCall : public testing::TestWithParam<const char*> {};

// Two cases take six calls: open, four launches and close. The seventh is the control.
TEST_P(FaultAtEachCall, IsGreenOnlyWithEveryResult) {
  const std::string what = GetParam();
  for (const std::string when : {"1", "2", "3", "4", "5", "2+", "3+", "4+", "5+", "close", "7"}) {
    for (const Words& mode : {Words{}, Words{"--in-process"}}) {
      const Finished run =
          run_program(Words{"run", "neg/e4m3/*/every-code", "--backend",
                            board_with(fmt::format("{}@{}", what, when)), "--reproducers", ""} +
                      mode);
      const bool throws = what == "error" || what == "vanish";
      const bool needs_launch = what == "idle" || what == "miscompute";
      // A device that is away for one launch is asked again.
      const bool is_harmless = when == "7" || (when == "close" && (throws || needs_launch)) ||
                               (when == "1" && needs_launch) ||
                               (what == "vanish" && when.size() == 1 && when != "1");
      EXPECT_EQ(run.exit_code == 0, is_harmless) << when << " " << join(mode, "") << "\n" << run.out;
      if (run.exit_code == 0) {
        EXPECT_EQ(run.statuses(), (Words{"pass", "pass"})) << when;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, FaultAtEachCall,
                         testing::Values("crash", "exit", "quick-exit", "raw-exit", "error", "vanish", "idle",
                                         "miscompute"));

TEST(UnreliableBackend, AHangInCloseFailsTheRunAndKeepsItsResults) {
  const Finished run = run_program(run_on_board("hang@close") + Words{"--timeout", "1"});
  EXPECT_EQ(run.exit_code, 1);
  EXPECT_THAT(run.out, HasSubstr("did not close: no answer"));
  EXPECT_THAT(run.statuses(), testing::Each("pass"));
}

TEST(UnreliableBackend, AnInterruptedCloseIsNoPass) {
  const Scratch scratch;
  Program program(run_on_board("hang@close") + Words{"--journal", scratch.path("journal")});
  while (program.errors_so_far().empty()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  program.ask_to_end();
  EXPECT_EQ(program.wait().exit_code, 130);
  EXPECT_THAT(run_program({"report", scratch.path("journal")}).out, testing::Not(HasSubstr("PASSED")));
}

TEST(UnreliableBackend, ALostDeviceShowsInTheJournalUntilItIsBack) {
  const Scratch scratch;
  // Each attempt gets through one case.
  const Words command{"run",       "neg/e4m3/*/every-code", "--backend", board_with("vanish@4+"), "--resume",
                      "--journal", scratch.path("journal")};
  EXPECT_EQ(run_program(command).exit_code, 1);
  EXPECT_THAT(run_program({"report", scratch.path("journal")}).out, HasSubstr("lost its device"));
  EXPECT_EQ(run_program(command).exit_code, 0);
  EXPECT_THAT(run_program({"report", scratch.path("journal")}).out, HasSubstr("PASSED"));
}

TEST(UnreliableBackend, ItsFirstCaseCountsLikeAnyOther) {
  const auto exit_code = [](const std::string& kernel) {
    return run_program(
               {"run", "neg/e4m3/rne-sat/every-code", "--backend", board_with(kernel), "--reproducers", ""})
        .exit_code;
  };
  EXPECT_EQ(exit_code("vanish@2"), 0);
  EXPECT_EQ(exit_code("vanish@3+"), 1);
  EXPECT_EQ(exit_code("vanish-after-error@3"), 1);
}

TEST(UnreliableBackend, OneDamagedLineTakesNoFailureOutOfTheJournal) {
  const Scratch scratch;
  for (const auto& [kernel, soak] : Properties{{"spoil-heap", "0"}, {"miscompute@9", "1"}}) {
    const std::string journal = scratch.path(kernel);
    const Words command = Words{"run",       "neg/e4m3/rne-sat/every-code",
                                "--backend", board_with(kernel),
                                "--resume",  "--journal",
                                journal,     "--reproducers",
                                ""} +
                          (soak == "0" ? Words{} : Words{"--duration", soak});
    ASSERT_EQ(run_program(command).exit_code, 1);
    std::string text = read_file(journal);
    text[text.find(soak == "0" ? "did not close" : R"("status":"fail")")] = 'x';
    scratch.write(journal, text);
    const Finished resumed = run_program(command);
    EXPECT_EQ(resumed.exit_code, 1) << kernel;
    EXPECT_THAT(resumed.err, HasSubstr("1 of its lines are damaged"));
  }
}

TEST(UnreliableBackend, ACrashIsSeenAlthoughItsChildLivesOn) {
  const Finished run = run_program(
      {"run", "neg/e4m3/rne-sat/every-code", "--backend", board_with("daemonize"), "--timeout", "20"});
  EXPECT_EQ(run.statuses(), Words{"crash"});
  const std::string marker = "daemon ";
  ASSERT_THAT(run.err, testing::StartsWith(marker));
  // On Linux it has left the worker's group, and the run must not wait for it. A job on Windows ends it.
  const int daemon = std::stoi(run.err.substr(marker.size()));
  EXPECT_EQ(has_ended(daemon), kOnWindows);
  kill_process(daemon);
}

TEST(UnreliableBackend, EndlessVariantsAreAFailure) {
  const Finished run = run_program(run_on_board("boast"));
  EXPECT_EQ(run.exit_code, 1);
  EXPECT_THAT(run.out, HasSubstr("count of variants"));
}

TEST(FullDisk, StandardOutputThatIsLostIsAnError) {
  if (kOnWindows) GTEST_SKIP() << "it needs sh and /dev/full";
  for (const char* command : {"list", "devices", "run neg/e4m3", "--help", "--version"}) {
    const Finished run =
        Program({"-c", fmt::format("exec \"$0\" {} >/dev/full", command), PROGRAM_PATH}, {}, "sh").wait();
    EXPECT_EQ(run.exit_code, 2) << command;
    EXPECT_THAT(run.err, HasSubstr("No space left")) << command;
  }
}

TEST(FullDisk, NoFileTakesThePlaceOfAClosedStandardOutput) {
  if (kOnWindows) GTEST_SKIP() << "it needs sh";
  const Scratch scratch;
  const Words command{"-c", R"(exec "$0" run neg/e4m3 --journal "$1" >&-)", PROGRAM_PATH,
                      scratch.path("journal")};
  EXPECT_EQ(Program(command, {}, "sh").wait().exit_code, 2);
  EXPECT_THAT(read_file(scratch.path("journal")), testing::Not(HasSubstr("PASSED")));
}

}  // namespace
}  // namespace fpconform
