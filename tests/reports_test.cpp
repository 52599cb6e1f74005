#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "diagnosis/pictures.h"
#include "operations/operation.h"
#include "references/convert/convert.h"
#include "reports/files.h"
#include "reports/terminal.h"
#include "tests/support.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

RunReport report_of(const std::vector<Result>& results) {
  return {.backends = {{.name = "mine", .available = true, .target = "cpu", .versions = {{"lib", "1.2"}}}},
          .results = results,
          .planned = std::ssize(results)};
}

Result double_rounding() {
  Problem problem{.op = "convert"};
  add_values(problem, "x", kF32, {3}, {2, 0x1.10001p0, 3});
  problem.add_out({&kE4m3}, {3});
  return {.id = "convert/f32-e4m3/rne-nosat/ties",
          .backend = "mine",
          .status = Status::fail,
          .verdict = judge(problem, {output_with_values(problem.outputs[0], {2, 1, 3})}, {}),
          .rerun = "fpconform run again"};
}

pugi::xml_document parsed(const std::string& text) {
  pugi::xml_document document;
  EXPECT_TRUE(document.load_string(text.c_str()));
  return document;
}

TEST(TerminalReport, ShowsAFailureAsBitsAndNumbers) {
  EXPECT_THAT(terminal_report(report_of({double_rounding()}), {}), HasSubstr(R"(
FAIL convert/f32-e4m3/rne-nosat/ties   1 of 3 differ
  largest   absolute error 0.0625, relative error 0.0588
  input     x[1]    0x3f880008  0x1.10001p+0  1.062501
  expected          0x39  0.0111.001  1.125
  got       out[1]  0x38  0.0111.000  1
  where     out elements 1 of 3
  hint      1 of 1 wrong outputs are consistent with rounding through f16 first (rounded-through-f16)
  rerun     fpconform run again
)"));
}

TEST(JsonReport, HoldsTheFailureInFields) {
  const nlohmann::json example = nlohmann::json::parse(
      json_report(report_of({double_rounding()})))["results"][0]["failure"]["examples"][0];
  EXPECT_EQ(example["inputs"][0]["bits"], "0x3f880008");
  EXPECT_EQ(example["expected"]["low"]["value"], "1.125");
  EXPECT_EQ(example["got"]["name"], "out[1]");
}

TEST(Pictures, ShowTheLaneAndTheCodeThatFail) {
  Problem problem{.op = "convert"};
  Tensor& x = problem.add_input("x", kE4m3, {128, 128});
  problem.add_out({&kF16}, {128, 128});
  std::vector<double> values;
  for (int64_t i = 0; i < x.size(); ++i) {
    x.set_code(i, 0x30 + (i % 32));
    values.push_back(x.value(i) * (i % 32 == 5 ? 2 : 1));
  }
  const Outputs outputs{output_with_values(problem.outputs[0], values)};
  const Pictures pictures = draw_pictures(problem, outputs, judge(problem, outputs, {})).value_or(Pictures{});
  ASSERT_EQ(pictures.grids.size(), 3U);
  EXPECT_THAT(pictures.grids[0].rows, testing::Each(testing::StartsWith("..5...............5.")));
  EXPECT_THAT(pictures.grids[1].rows, testing::Each(testing::StartsWith(".....9...")));
  EXPECT_EQ(pictures.grids[2].rows[2], "                ");
  EXPECT_EQ(pictures.grids[2].rows[3], ".....9..........");
  // An error of 0.8125 is 3328 times half a unit in the last place.
  EXPECT_EQ(pictures.errors[12], 512);
  EXPECT_EQ(pictures.right, (128 * 128) - 512);
}

TEST(JunitReport, OnlyAPassLooksLikeOne) {
  std::vector<Result> results;
  results.reserve(kNames<Status>.size());
  for (const char* status : kNames<Status>)
    results.push_back({.id = status, .backend = "mine", .status = parse<Status>("", status)});
  const pugi::xml_document document = parsed(junit_report(report_of(results)));
  const pugi::xpath_node_set bare = document.select_nodes("//testcase[not(*)]");
  ASSERT_EQ(bare.size(), 1U);
  EXPECT_STREQ(bare[0].node().attribute("name").value(), "pass");
  const pugi::xml_node root = document.child("testsuites");
  EXPECT_EQ(root.attribute("failures").as_int(), 2);
  EXPECT_EQ(root.attribute("errors").as_int(), 2);
  EXPECT_EQ(root.attribute("skipped").as_int(), 4);
  EXPECT_TRUE(document.select_node("//property[@name='version.lib'][@value='1.2']"));
  EXPECT_TRUE(document.select_node("//property[@name='declare.accumulator.name'][@value='fp32']"));
}

TEST(JunitReport, AnUnmetTargetOrAnInterruptionIsRed) {
  RunReport report = report_of({});
  report.planned = 1;
  report.unmet_requirements = {"gfx1250 is absent"};
  const pugi::xml_document document = parsed(junit_report(report));
  EXPECT_TRUE(document.select_node("//testcase[@name='complete']/error"));
  EXPECT_TRUE(document.select_node("//testcase[@name='required-targets']/failure"));
}

TEST(Reports, ABackendsTextStaysText) {
  const RunReport report = report_of(
      {{.id = "neg/a", .backend = "mine", .status = Status::fail, .reason = "\x1b[2J<b>&\"\xff\nPASSED"}});
  const std::string terminal = terminal_report(report, {});
  EXPECT_THAT(terminal, HasSubstr("\\x1b[2J<b>&\" PASSED"));
  EXPECT_THAT(terminal, Not(HasSubstr("\x1b")));
  const pugi::xml_document document = parsed(junit_report(report));
  EXPECT_STREQ(document.select_node("//failure").node().attribute("message").value(),
               "\\x1b[2J<b>&\" PASSED");
  EXPECT_TRUE(nlohmann::json::accept(json_report(report)));
}

TEST(AtomicFile, ReplacesTheFileWholeAndKeepsALinkALink) {
  if (kOnWindows) GTEST_SKIP() << "links need a privilege";
  const Scratch scratch;
  const std::string file = scratch.write("report.json", "old");
  fs::create_hard_link(file, scratch.path("reader"));
  fs::create_symlink(file, scratch.path("link"));
  write_atomically(scratch.path("link"), "new");
  EXPECT_EQ(read_file(file), "new");
  EXPECT_EQ(read_file(scratch.path("reader")), "old");
  EXPECT_TRUE(fs::is_symlink(scratch.path("link")));
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path("")), {}), 3);
}

TEST(AtomicFile, AFolderOrAFullDiskIsAnError) {
  const Scratch scratch;
  EXPECT_THAT(usage_error([&] { check_writable(scratch.path("")); }), HasSubstr("it is a folder"));
  if (kOnWindows) return;
  EXPECT_THAT(usage_error([] { write_atomically("/dev/full", "text"); }), HasSubstr("No space left"));
}

TEST(Progress, SaysTheTimeLeftOnceThereIsAPace) {
  EXPECT_EQ(progress_text({1, 9, 10, 80}, 0, 1), "1/9  0 failed");
  EXPECT_EQ(progress_text({4, 9, 0, 80}, 0, 60), "4/9  0 failed");
  EXPECT_EQ(progress_text({8, 9, 10, 1}, 2, 120), "8/9  2 failed  about 15 s left");
  EXPECT_EQ(progress_text({8, 9, 10, 80}, 0, 30), "8/9  0 failed  about 4 min left");
  EXPECT_EQ(progress_text({1, 9, 1, 90}, 0, 100), "1/9  0 failed  about 2.5 h left");
  EXPECT_EQ(progress_text({9, 9, 90, 0}, 0, 100), "9/9  0 failed");
}

}  // namespace
}  // namespace fpconform
