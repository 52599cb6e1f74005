// What users made or stored with a release still works. tests/releases/README.md says what the files are.

#include <fmt/format.h>

#include <fstream>

#include "engine/gate/gate.h"
#include "engine/run/selection.h"
#include "files/safetensors.h"
#include "operations/operation.h"
#include "reports/files.h"
#include "reports/journal.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

// Returns the versions whose folders have this file.
Words releases_with(const std::string& file) {
  Words versions;
  for (const std::filesystem::path& folder :
       std::filesystem::directory_iterator(SOURCE_FOLDER "/tests/releases")) {
    if (std::filesystem::is_directory(folder) && std::filesystem::exists(folder / file))
      versions.push_back(folder.filename().string());
  }
  std::ranges::sort(versions);
  return versions;
}

std::string with_underscores(std::string version) {
  std::ranges::replace(version, '.', '_');
  return version;
}

class Release : public testing::TestWithParam<std::string> {
 public:
  static std::string name_of_test(const testing::TestParamInfo<std::string>& info) {
    return with_underscores(info.param);
  }

 protected:
  static std::string stored(const std::string& name) {
    return SOURCE_FOLDER "/tests/releases/" + GetParam() + "/" + name;
  }
  // Returns the name of what tests/CMakeLists.txt builds against the release's headers.
  static std::string built(const std::string& kind) {
    return "released_" + with_underscores(GetParam()) + "_" + kind;
  }
  static Finished run_built(const std::string& kind) {
    const std::string program = MODULE_FOLDER "/fpconform_" + built(kind);
    return Program({}, {}, program.c_str()).wait();
  }
  static nlohmann::json json_in(const std::string& path) { return nlohmann::json::parse(read_file(path)); }

  static nlohmann::json written(RunReport report) {
    decide(report);
    return nlohmann::json::parse(json_report(report));
  }

  // Keys may be added, and nothing else may change.
  static void expect_kept(const nlohmann::json& before, const nlohmann::json& after) {
    for (const nlohmann::json& change : nlohmann::json::diff(before, after))
      EXPECT_EQ(change["op"], "add") << change;
  }

  Scratch scratch;
};

TEST_P(Release, EachPinnedIdHasItsInputs) {
  std::ifstream pins(stored("inputs.txt"));
  CasesById cases;
  int count = 0;
  int part = 0;
  for (std::string due, id; pins >> due >> part >> id; ++count) {
    const Case* const test = cases.find(id);
    ASSERT_NE(test, nullptr) << id;
    Problem problem = test->problem(1, part);
    std::ranges::sort(problem.inputs, {}, [](const Tensor& input) { return input.spec().name; });
    uint64_t hash = 0;
    for (const Tensor& input : problem.inputs) {
      for (const std::byte byte : input.bytes()) hash = (hash ^ static_cast<uint64_t>(byte)) * 0x100000001B3;
    }
    EXPECT_EQ(fmt::format("{:016x}", hash), due) << id;
  }
  EXPECT_GT(count, 200);
}

TEST_P(Release, ItsResultsOpenWholeAndKeepTheirFingerprint) {
  ASSERT_EQ(run_program({"report", stored("results.json"), "--html", scratch.path("page.html")}).exit_code,
            0);
  expect_kept(json_in(stored("results.json")), written(read_json_report(stored("results.json"))));
  EXPECT_THAT(read_file(scratch.path("page.html")),
              HasSubstr(split(read_file(stored("fingerprint.txt")), '\n').at(0)));
}

TEST_P(Release, ItsResultsServeAsABaseline) {
  const nlohmann::json before = json_in(stored("results.json"));
  run_program(Words{"run", "--backend", "faulty:through-f16", "--backend", "cpu", "--waivers",
                    stored("waivers.toml"), "--reproducers", "", "--json", scratch.path("now.json")} +
              before["patterns"].get<Words>());
  const Finished compared = run_program({"compare", stored("results.json"), scratch.path("now.json")});
  EXPECT_EQ(compared.exit_code, 0) << compared.out;
  EXPECT_THAT(compared.out, testing::Not(HasSubstr("bits changed")));
  EXPECT_EQ(json_in(scratch.path("now.json"))["counts"], before["counts"]);
  EXPECT_GT(before["counts"]["waived"], 0);
}

TEST_P(Release, ItsShardsMerge) {
  EXPECT_EQ(run_program({"merge", stored("shard-0.json"), stored("shard-1.json"), "--json",
                         scratch.path("whole.json")})
                .exit_code,
            1);
  EXPECT_EQ(json_in(scratch.path("whole.json"))["counts"], json_in(stored("results.json"))["counts"]);
}

TEST_P(Release, ItsJournalCanBeReportedAndNoOtherRunResumesIt) {
  const nlohmann::json read = written(read_journal(stored("run.journal")));
  const nlohmann::json whole = json_in(stored("results.json"));
  EXPECT_EQ(read["results"].size(), whole["results"].size());
  EXPECT_EQ(read["counts"]["pass"], whole["counts"]["pass"]);
  EXPECT_EQ(read["exit_code"], 1);

  const std::string journal = read_file(stored("run.journal"));
  EXPECT_THAT(run_program({"report", scratch.write("torn", journal.substr(0, journal.size() - 9))}).out,
              HasSubstr("INCOMPLETE"));
  const Finished resumed =
      run_program({"run", "neg/e4m3", "--resume", "--journal", scratch.write("journal", journal)});
  EXPECT_EQ(resumed.exit_code, 2);
  const bool is_of_this_version = run_program({"--version"}).out.find(GetParam()) != std::string::npos;
  EXPECT_THAT(resumed.err, HasSubstr(is_of_this_version ? "it is the journal of another run"
                                                        : "`fpconform report` still shows its results"));
  EXPECT_EQ(read_file(scratch.path("journal")), journal);
}

TEST_P(Release, ItsCaseFilesAreJudgedInBothForms) {
  std::filesystem::copy(stored("cases"), scratch.path("cases"), std::filesystem::copy_options::recursive);
  EXPECT_EQ(run_program({"verify", scratch.path("cases")}).statuses(), Words(6, "skipped"));
  answer_all(scratch.path("cases"));
  EXPECT_EQ(run_program({"verify", scratch.path("cases")}).statuses(), Words(6, "pass"));
}

TEST_P(Release, ItsReproducerReplays) {
  const Words command{"run", stored("reproducer.safetensors"), "--reproducers", "", "--backend"};
  EXPECT_EQ(run_program(command + Words{"faulty:through-f16"}).exit_code, 1);
  EXPECT_EQ(run_program(command + Words{"cpu"}).exit_code, 0);
}

TEST_P(Release, ItsDeclarationMeansTheSame) {
  const Finished run = run_program({"run", "neg/e4m3", "--declare", stored("declaration.toml")});
  EXPECT_EQ(run.report["backends"][0]["declaration"], json_in(stored("declaration.json")));
}

// It takes every operation of one input that it does not know for a negation.
TEST_P(Release, ItsPluginPassesAndNeverSeesANewerOperation) {
  const Finished run =
      run_program({"run", "neg/e4m3", "rsqrt/e4m3", "--backend", test_module(built("plugin"))});
  EXPECT_EQ(run.exit_code, 0) << run.out;
  for (const nlohmann::json& result : run.results("neg")) EXPECT_NE(result["status"], "fail");
  EXPECT_EQ(run.results("rsqrt").at(0)["status"], "unsupported");
  EXPECT_THAT(run.results("rsqrt").at(0).value("reason", ""), HasSubstr("understands"));
}

TEST_P(Release, ItsCModuleAndItsUserOfTheLibraryWork) {
  EXPECT_EQ(run_program({"run", "convert/bf16-f32", "--backend", test_module(built("minimal"))}).exit_code,
            0);
  const Finished user = run_built("user");
  EXPECT_EQ(user.exit_code, 0);
  EXPECT_EQ(user.out, kOnWindows ? "pass\r\nfail\r\npass\r\n" : "pass\nfail\npass\n");
}

TEST_P(Release, WhatALaterOneMayAddDoesNotStopTheReader) {
  nlohmann::json later = json_in(stored("results.json"));
  later["novelty"] = later["backends"][0]["novelty"] = later["results"][0]["novelty"] = {{"nested", 1}};
  later["backends"][0]["declaration"]["novelty"] = "some";
  for (nlohmann::json& result : later["results"]) {
    if (result.contains("failure")) result["failure"]["findings"][0]["symptoms"].push_back("novel-symptom");
    result["status"] = "pass";
  }
  later["results"][0]["status"] = "novel-status";
  const nlohmann::json read = written(read_json_report(scratch.write("later.json", later.dump())));
  EXPECT_EQ(read["results"].size(), later["results"].size());
  // Nobody knows that it is harmless.
  EXPECT_EQ(read["exit_code"], 1);
  EXPECT_THAT(read["results"][0].value("reason", ""), HasSubstr("novel-status"));
}

INSTANTIATE_TEST_SUITE_P(Each, Release, testing::ValuesIn(releases_with(".")), Release::name_of_test);

class ReleaseWithGoogleTest : public Release {};

TEST_P(ReleaseWithGoogleTest, ItsSuiteAndItsMatcherWork) {
  const Finished user = run_built("gtest");
  EXPECT_EQ(user.exit_code, 0) << user.out;
  EXPECT_THAT(user.out, HasSubstr("[  PASSED  ] 2 tests"));
}

INSTANTIATE_TEST_SUITE_P(Each, ReleaseWithGoogleTest,
                         testing::ValuesIn(releases_with("include/fpconform/gtest.h")),
                         Release::name_of_test);

class ReleaseWithArchive : public Release {
 protected:
  void SetUp() override {
    if (CMAKE_CROSSCOMPILING)
      GTEST_SKIP() << "CMake, which unpacks the archive, is a program of another system";
    ASSERT_EQ(Program({"-E", "tar", "xf", stored("qualification.zip")}, {}, CMAKE_PATH, scratch.path(""))
                  .wait()
                  .exit_code,
              0);
  }

  Words unpacked(const std::string& folder) const {
    Words files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch.path(folder))) {
      if (entry.is_regular_file()) files.push_back(entry.path().string());
    }
    EXPECT_THAT(files, testing::Not(testing::IsEmpty())) << folder;
    return files;
  }
};

TEST_P(ReleaseWithArchive, ItsReportDeclarationsAndReproducersOpen) {
  expect_kept(json_in(scratch.path("report.json")), written(read_json_report(scratch.path("report.json"))));
  Words units;
  for (const std::string& file : unpacked("declarations")) {
    const Finished run = run_program({"run", "neg/e4m3", "--declare", file});
    ASSERT_EQ(run.exit_code, 0) << run.err;
    units.push_back(run.report["backends"][0]["declaration"]["accumulator.name"]);
  }
  EXPECT_THAT(units, testing::UnorderedElementsAre("fp32", "hopper-fp8"));
  for (const std::string& file : unpacked("fpconform-reproducers"))
    EXPECT_EQ(run_program({"run", file, "--reproducers", "", "--backend", "faulty:through-f16"}).exit_code,
              1);
}

TEST_P(ReleaseWithArchive, ItsCapturesHaveTheBitsOfTheModelThatTheyName) {
  for (const std::string& file : unpacked("captures")) {
    const Dump capture = read_safetensors(std::make_shared<std::ifstream>(file, std::ios::binary));
    ASSERT_EQ(capture.value("fpconform_captures"), "1");
    // Each sample is a batch item with one output.
    const auto load = [&](const std::string& key, const std::string& name) {
      const RawTensor& raw = capture.tensors.at(key);
      const Shape shape{raw.shape[0], 1, raw.shape.size() == 2 ? raw.shape[1] : 1};
      return Tensor({name, &parse_format(capture.value(key + "_format")), shape}, raw.load().bytes);
    };
    Problem problem{.op = "matmul", .inputs = {load("a", "a"), load("b", "b"), load("c", "c")}};
    const Outputs outputs{{load("d", "out")}};
    problem.add_out({&kF32}, outputs[0].tensor.spec().shape);
    const auto judged_as = [&](const std::string& unit) {
      return judge(problem, outputs, declared({{"accumulator", unit}, {"sums", "bit-exact"}}));
    };
    const Verdict verdict = judged_as(capture.value("model"));
    EXPECT_EQ(verdict.wrong, 0);
    EXPECT_EQ(verdict.strength.pinned, outputs[0].tensor.size());
    EXPECT_GT(judged_as("blackwell-fp8").wrong, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, ReleaseWithArchive, testing::ValuesIn(releases_with("qualification.zip")),
                         Release::name_of_test);

}  // namespace
}  // namespace fpconform
