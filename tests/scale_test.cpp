// Runs that are split, interrupted, repeated or spread over devices.

#include <fmt/format.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

#include <csignal>
#include <random>
#include <thread>

#include "engine/gate/merge.h"
#include "engine/run/selection.h"
#include "engine/run/shards.h"
#include "reports/journal.h"
#include "tests/program.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

// Some of its cases pass, some fail, and some are declined.
const Words kSmallRun{"run",       "convert/f32-e4m3",  "convert/f32-e2m1", "neg", "--tier",        "smoke",
                      "--backend", "faulty:carry-lost", "--backend",        "cpu", "--reproducers", ""};

json without_times(const std::string& path) {
  json report = json::parse(read_file(path));
  report.erase("seconds");
  report.erase("started");
  for (json& result : report.at("results")) result.erase("seconds");
  return report;
}

class Scale : public testing::Test {
 protected:
  std::string path(const std::string& name) const { return scratch.path(name); }

  json plain_run(const Words& command) const {
    run_program(command + Words{"--json", path("plain.json")});
    return without_times(path("plain.json"));
  }

  Words run_shards(const Words& command, int count) const {
    Words files;
    for (int i = 0; i < count; ++i) {
      files.push_back(path(fmt::format("{}-of-{}.json", i, count)));
      run_program(command + Words{"--shard", fmt::format("{}/{}", i, count), "--json", files.back()});
    }
    return files;
  }

  static void expect_refusal(const Words& command, const std::string& message) {
    const Finished refused = run_program(command);
    EXPECT_EQ(refused.exit_code, 2);
    EXPECT_THAT(refused.err, HasSubstr(message));
  }

  Scratch scratch;
};

TEST_F(Scale, MergedShardsEqualTheUnshardedRun) {
  const json whole = plain_run(kSmallRun);
  ASSERT_GT(whole["counts"]["fail"], 1);
  Words files = run_shards(kSmallRun, 3);
  std::ranges::reverse(files);
  EXPECT_EQ(run_program(Words{"merge", "--json", path("merged.json")} + files).exit_code, 1);
  EXPECT_EQ(json::diff(whole, without_times(path("merged.json"))), json::array());
}

TEST_F(Scale, MergeRefusesMissingRepeatedAndMismatchedShards) {
  const Words command{"run", "neg", "--tier", "smoke"};
  const Words files = run_shards(command, 2);
  expect_refusal({"merge", files[0]}, "1 of 2 shards are missing: run --shard 1/2");
  expect_refusal({"merge", files[0], files[1], files[0]}, "are both shard 0/2");
  expect_refusal({"merge", files[0], files[1], "--json", files[1]}, "an input and --json name the same file");
  const std::string waivers = scratch.write(
      "w.toml",
      "format = 1\n[[waiver]]\nname = 'w'\nreason = 'r'\ncases = ['neg']\nsignature = ['zero-sign']\n");
  for (const auto& [flags, message] :
       {std::pair<Words, std::string>{{"--shard", "1/3"}, "is shard 1/3"},
        {{"--shard", "1/2", "--seed", "2"}, "seed is '1' in"},
        {{"--shard", "1/2", "--accumulator", "hopper"}, "cpu declared accumulator.name is 'fp32' in"},
        {{"--shard", "1/2", "--waivers", waivers}, "the waiver w of cpu is not the same"}}) {
    run_program(command + flags + Words{"--json", path("other.json")});
    expect_refusal({"merge", files[0], path("other.json")}, message);
  }
  json unfinished = json::parse(read_file(files[1]));
  unfinished["results"].erase(0);
  expect_refusal({"merge", files[0], scratch.write("cut.json", unfinished.dump())},
                 "finish it with --resume");
}

TEST_F(Scale, OnlyMergeFindsAStaleWaiverOrAMissingPass) {
  const std::string waivers = scratch.write(
      "w.toml",
      "format = 1\n[[waiver]]\nname = 'w'\nreason = 'r'\ncases = ['neg/e4m3']\nsignature = ['zero-sign']\n");
  const Words stale{"run", "neg/e4m3", "--waivers", waivers};
  const Words files = run_shards(stale, 2);
  for (const std::string& file : files) EXPECT_EQ(without_times(file)["exit_code"], 0);
  EXPECT_EQ(run_program(Words{"merge", "--json", path("merged.json")} + files).exit_code, 1);
  EXPECT_EQ(json::diff(plain_run(stale), without_times(path("merged.json"))), json::array());

  // Its only operation has a pass in neither shard, but either could think that the other has one.
  const Words declined = run_shards(
      {"run", "neg/e4m3", "--backend", test_module("unreliable") + ":decline", "--require-target", "board9"},
      2);
  for (const std::string& file : declined) EXPECT_EQ(without_times(file)["exit_code"], 77);
  EXPECT_EQ(run_program(Words{"merge"} + declined).exit_code, 3);
}

TEST(Merge, TakesTheNarrowerCauseThatAnotherShardFound) {
  const auto shard = [](int64_t index, const std::string& cause) {
    return RunReport{.backends = {{.name = "mine"}},
                     .results = {{.id = "neg/a",
                                  .backend = "mine",
                                  .status = Status::fail,
                                  .cause = {cause, cause},
                                  .position = index}},
                     .planned = 1,
                     .shard = {index, 3},
                     .selected = 3};
  };
  const RunReport whole = merge({shard(0, "a|b"), shard(1, "b"), shard(2, "a|c")}, {"0", "1", "2"}, {});
  EXPECT_EQ(whole.results[0].cause.id, "b");
  EXPECT_EQ(whole.results[2].cause.id, "a|c");
}

TEST_F(Scale, AShardComesFromSlurmOnRequestOrFromGoogleTest) {
  const Words command{"run", "neg", "--tier", "smoke"};
  Words slurm{"SLURM_ARRAY_TASK_ID=30", "SLURM_ARRAY_TASK_COUNT=4", "SLURM_ARRAY_TASK_MIN=10",
              "SLURM_ARRAY_TASK_STEP=10", "SLURM_ARRAY_TASK_MAX=40"};
  const Words sharded = command + Words{"--shard", "slurm"};
  EXPECT_THAT(run_program(sharded, slurm).out, HasSubstr("shard 2/4"));
  EXPECT_EQ(run_program(command, slurm).statuses(), run_program(command).statuses());
  EXPECT_THAT(run_program(sharded, {"SLURM_ARRAY_TASK_ID="}).err, HasSubstr("no task of a Slurm job array"));
  slurm.back() = "SLURM_ARRAY_TASK_MAX=70";
  EXPECT_THAT(run_program(sharded, slurm).err, HasSubstr("not evenly spaced"));
  EXPECT_THAT(run_program(command, {"GTEST_SHARD_INDEX=1", "GTEST_TOTAL_SHARDS=3",
                                    "GTEST_SHARD_STATUS_FILE=" + path("status")})
                  .out,
              HasSubstr("shard 1/3"));
  EXPECT_TRUE(fs::exists(path("status")));
}

TEST(Shards, TakeEachCaseOnceAndDifferByAtMostTheDearestCase) {
  const std::vector<Case> cases = select_cases({}, Tier::standard, {});
  std::vector<int> taken(cases.size());
  std::vector<int64_t> costs(7);
  int64_t dearest = 0;
  for (int64_t index = 0; index < 7; ++index) {
    for (const size_t position : positions_in(cases, {index, 7})) {
      ++taken[position];
      costs[index] += estimated_cost(cases[position]);
      dearest = std::max(dearest, estimated_cost(cases[position]));
    }
  }
  EXPECT_THAT(taken, testing::Each(1));
  EXPECT_LE(std::ranges::max(costs) - std::ranges::min(costs), dearest);
}

TEST(Shards, OfManyShapesAreNotFilledByOneAttention) {
  const std::vector<Case> cases = select_cases({"*/shapes"}, Tier::standard, {});
  for (int64_t index = 0; index < 16; ++index)
    EXPECT_GT(positions_in(cases, {index, 16}).size(), cases.size() / 64);
}

TEST_F(Scale, ARunThatIsKilledAndResumedEqualsAnUninterruptedOne) {
  const Words command = kSmallRun + Words{"add", "--jobs", "2"};
  const json whole = plain_run(command);
  const Words resuming =
      command + Words{"--resume", "--json", path("resumed.json"), "--journal", path("journal")};
  const auto lines = [&] {
    return fs::exists(path("journal")) ? std::ranges::count(read_file(path("journal")), '\n') : 0;
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  for (int round = 0; round < 5; ++round) {
    const auto goal = lines() + 1 + static_cast<int>(random() % 12);
    Program running(resuming);
    while (lines() < goal && !fs::exists(path("resumed.json")) &&
           running.errors_so_far().find("cannot") == std::string::npos)
      std::this_thread::yield();
    running.kill();
    running.wait();
    // A power cut may tear the last line as well.
    fs::resize_file(path("journal"), fs::file_size(path("journal")) - (random() % 200));
  }
  EXPECT_THAT(run_program(resuming).err, HasSubstr("going on after"));
  EXPECT_EQ(json::diff(whole, without_times(path("resumed.json"))), json::array());

  // With every result in the journal, no case runs again.
  const auto before = lines();
  run_program(resuming);
  EXPECT_EQ(lines(), before + 2) << "one for its start, and one for its end";
  EXPECT_EQ(json::diff(whole, without_times(path("resumed.json"))), json::array());
}

TEST_F(Scale, AJournalIsNeverOverwrittenNorMixedWithAnotherRun) {
  const Words command{"run", "neg", "--tier", "smoke", "--journal", path("journal")};
  ASSERT_EQ(run_program(command).exit_code, 0);
  const std::string kept = read_file(path("journal"));
  expect_refusal(command, "add --resume");
  expect_refusal(command + Words{"--resume", "--seed", "2"},
                 "seed is '1' in the journal and '2' in this run");
  {
    const Journal held(path("journal"));
    expect_refusal(command + Words{"--resume"}, "another run is writing");
  }
  EXPECT_EQ(read_file(path("journal")), kept);
  scratch.write("journal", "{\"fpconform_journal\":2}\n");
  expect_refusal(command + Words{"--resume"}, "journal of format 2");
  scratch.write("journal", "my notes");
  expect_refusal(command + Words{"--resume"}, "not a journal");
  EXPECT_EQ(read_file(path("journal")), "my notes");
}

TEST_F(Scale, ResumeRefusesARebuiltKernelAndAnotherBoard) {
  const std::string module = path("kernel.so");
  fs::copy_file(test_module("unreliable"), module);
  const Words command{"run", "neg/e4m3", "--backend", module, "--journal", path("journal"), "--resume"};
  ASSERT_EQ(run_program(command, {"UNRELIABLE_BOARD=1"}).exit_code, 0);
  EXPECT_EQ(run_program(command, {"UNRELIABLE_BOARD=1"}).exit_code, 0);
  EXPECT_THAT(run_program(command, {"UNRELIABLE_BOARD=2"}).err, HasSubstr("the board of"));
  scratch.write("kernel.so", read_file(module) + "rebuilt");
  const Finished rebuilt = run_program(command, {"UNRELIABLE_BOARD=1"});
  EXPECT_EQ(rebuilt.exit_code, 2);
  EXPECT_THAT(rebuilt.err, HasSubstr("the build of"));
}

TEST_F(Scale, ResumeRemembersThatTheBackendDidNotClose) {
  // A second attempt launches nothing, so it has no spoilt heap.
  const Words command{"run",       "neg/e4m3",      "--backend", test_module("unreliable") + ":spoil-heap",
                      "--journal", path("journal"), "--resume"};
  EXPECT_EQ(run_program(command).exit_code, 1);
  EXPECT_EQ(run_program(command).exit_code, 1);
  EXPECT_THAT(run_program({"report", path("journal")}).out, HasSubstr("did not close"));
}

TEST_F(Scale, ADamagedRecordOnlyMakesItsCaseRunAgain) {
  const Words command{"run", "convert/f32-e4m3/rne-sat", "--backend", "faulty:carry-lost", "--reproducers",
                      ""};
  const json whole = plain_run(command);
  const Words resuming =
      command + Words{"--resume", "--json", path("resumed.json"), "--journal", path("journal")};
  run_program(resuming);
  const std::string kept = read_file(path("journal"));
  for (const auto& [from, to] : Properties{{R"("status":"fail")", R"("status":"pass")"},
                                           {R"("status":"pass")", R"("status":"pasr")"},
                                           {R"("format":"e4m3")", R"("format":"e4n3")"},
                                           {R"("position":1)", std::string(12, '\0')}}) {
    scratch.write("journal", std::string(kept).replace(kept.find(from, kept.find('\n')), from.size(), to));
    EXPECT_EQ(run_program(resuming).exit_code, 1) << to;
    EXPECT_EQ(json::diff(whole, without_times(path("resumed.json"))), json::array()) << to;
  }
}

TEST_F(Scale, TheJournalBesideAReportStaysOnlyWhileItIsNeeded) {
  scratch.write("run.json.journal", "unfinished");
  EXPECT_EQ(run_program({"run", "neg", "--tier", "smoke", "--json", path("run.json")}).exit_code, 0);
  EXPECT_FALSE(fs::exists(path("run.json.journal")));
  EXPECT_EQ(read_file(path("run.json.journal.old")), "unfinished");
}

#ifndef _WIN32
TEST_F(Scale, AFullDiskLeavesEarlierResultsWhole) {
  const RunReport plan;
  {
    Journal journal(path("journal"));
    journal.resume(plan);
    journal.record({.id = "neg/first"}, 1);
    const std::string before = read_file(path("journal"));
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{before.size() + 20, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    const std::string message = usage_error([&] { journal.record({.id = "neg/second"}, 2); });
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);
    EXPECT_THAT(message, HasSubstr("make room and add --resume"));
    EXPECT_EQ(read_file(path("journal")), before);
  }
  EXPECT_EQ(Journal(path("journal")).resume(plan).results.size(), 1U);
}
#endif

TEST(Soak, FindsARaceThatAPlainRunMisses) {
  const Words command{"run",           "matmul/e4m3-e4m3-bf16/mx32/mixed/16x16x128",
                      "--backend",     test_module("misbehaving") + ":race",
                      "--reproducers", ""};
  EXPECT_EQ(run_program(command).exit_code, 0);
  const Finished repeated = run_program(command + Words{"--repeat", "10"});
  EXPECT_EQ(repeated.exit_code, 1);
  EXPECT_THAT(repeated.out, HasSubstr("2 of 20 launches differ: out[3,5] was "));
  EXPECT_EQ(repeated.results().at(0)["cause"]["id"], "race");
  // It ends as soon as no right case is left to launch.
  EXPECT_EQ(run_program(command + Words{"--duration", "10m"}).exit_code, 1);
}

TEST(Devices, AllRunsEveryCaseOnEachAndNamesTheOneThatIsWrong) {
  const Finished run = run_program({"run", "convert/bf16-f32/rne-nosat/every-code", "--backend",
                                    test_module("rack"), "--device", "all", "--reproducers", ""});
  std::vector<std::string> statuses;
  for (const json& result : run.results()) statuses.push_back(result["status"]);
  EXPECT_THAT(statuses, testing::ElementsAre("pass", "skipped", "fail", "pass"));
  EXPECT_EQ(run.results().at(2)["backend"], test_module("rack") + "@2");
  EXPECT_THAT(run.results().at(2)["rerun"].get<std::string>(),
              HasSubstr(test_module("rack") + " --device 2 "));
  // One has a single device, and the other ignores the number.
  const Finished single = run_program({"run", "convert/bf16-f32", "--backend", "cpu", "--backend",
                                       test_module("minimal"), "--device", "all"});
  EXPECT_EQ(single.report["backends"].size(), 2U);
  // Testing only its first board would pass for a test of all.
  const Finished uncounted = run_program(
      {"run", "convert/bf16-f32", "--backend", test_module("rack") + ":uncounted", "--device", "all"});
  EXPECT_EQ(uncounted.exit_code, 2);
  EXPECT_THAT(uncounted.err, HasSubstr("does not say how many devices"));
}

}  // namespace
}  // namespace fpconform
