#include "reports/comparison.h"

#include "framework/digest.h"
#include "reports/files.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

Result with(Status status, const std::string& digest = "1", Evidence evidence = Evidence::hardware) {
  return {.id = "neg/a", .backend = "mine", .evidence = evidence, .status = status, .digest = digest};
}

// The kind of change, and the exit code.
std::string outcome(std::vector<Result> before, std::vector<Result> after, uint64_t later_seed = 1) {
  for (auto* results : {&before, &after})
    results->push_back({.id = "neg/b", .backend = "mine", .status = Status::pass});
  const RunReport old{.results = before};
  const RunReport fresh{.seed = later_seed, .results = after};
  const Comparison comparison = compare(old, "old", fresh, "new");
  return std::string(comparison.groups.empty() ? "same" : name_of(comparison.groups.front().kind)) + " " +
         std::to_string(static_cast<int>(comparison.exit_code));
}

const Result kPass = with(Status::pass);

TEST(Comparison, FailsOnARegressionOrLostCoverage) {
  for (const Status status : {Status::fail, Status::crash, Status::timeout, Status::waived})
    EXPECT_EQ(outcome({kPass}, {with(status)}), "regressions 1");
  for (const Status status : {Status::unsupported, Status::skipped, Status::weak})
    EXPECT_EQ(outcome({kPass}, {with(status)}), "lost support 1");
  EXPECT_EQ(outcome({kPass}, {with(Status::pass, "1", Evidence::emulated)}), "lost support 1");
  EXPECT_EQ(outcome({with(Status::fail)}, {with(Status::unsupported)}), "lost support 1");
  EXPECT_EQ(outcome({with(Status::waived)}, {with(Status::fail)}), "regressions 1");
  EXPECT_EQ(outcome({kPass}, {}), "vanished 1");
  EXPECT_EQ(outcome({}, {with(Status::fail)}), "regressions 1");
}

TEST(Comparison, ListsOtherChangesWithoutFailing) {
  EXPECT_EQ(outcome({with(Status::fail)}, {kPass}), "fixes 0");
  EXPECT_EQ(outcome({with(Status::waived)}, {with(Status::unexpected_pass)}), "fixes 0");
  EXPECT_EQ(outcome({with(Status::fail)}, {with(Status::fail)}), "same 0");
  EXPECT_EQ(outcome({with(Status::fail)}, {with(Status::waived)}), "other changes 0");
  EXPECT_EQ(outcome({with(Status::unsupported)}, {kPass}), "gained support 0");
  EXPECT_EQ(outcome({}, {kPass}), "new cases 0");
  EXPECT_EQ(outcome({kPass}, {with(Status::pass, "2")}), "passing outputs whose bits changed 0");
  EXPECT_EQ(outcome({kPass}, {with(Status::pass, "2")}, 2), "same 0");
}

TEST(Comparison, SeesThatTwoRightKernelsSumInOtherOrders) {
  const Scratch scratch;
  for (const std::string kernel : {"right-pairwise", "right-backwards"}) {
    run_program({"run", "matmul/e4m3-e4m3-f32/tensor/random/48x48x128",
                 "matmul/e4m3-e4m3-f32/tensor/code-pairs", "--tier", "full", "--backend", "faulty:" + kernel,
                 "--json", scratch.path(kernel)});
  }
  const Finished compared =
      run_program({"compare", scratch.path("right-pairwise"), scratch.path("right-backwards")});
  EXPECT_EQ(compared.exit_code, 0);
  EXPECT_THAT(compared.out, HasSubstr("backend: faulty:right-pairwise -> faulty:right-backwards"));
  EXPECT_THAT(compared.out, HasSubstr("bits changed: 1, unchanged: 1"));
}

TEST(SavedReport, ReadsBackAsItWasWritten) {
  const Scratch scratch;
  run_program({"run", "convert/f32-e4m3", "matmul/e4m3-e4m3-bf16/mx32", "--tier", "smoke", "--backend",
               "faulty:carry-lost", "--backend", "faulty:scale-byte-signed", "--reproducers",
               scratch.path("least"), "--json", scratch.path("run.json")});
  const std::string written = read_file(scratch.path("run.json"));
  ASSERT_THAT(written, HasSubstr("\"pictures\""));
  EXPECT_EQ(json_report(read_json_report(scratch.path("run.json"))), written);
}

TEST(SavedReport, ABadFileIsRefusedWithItsCause) {
  const Scratch scratch;
  const auto refusal = [&](const std::string& text) {
    return usage_error([&] { read_json_report(scratch.write("r.json", text)); });
  };
  EXPECT_THAT(refusal(R"({"format": 1, "resu)"), HasSubstr("r.json: it is not JSON"));
  EXPECT_THAT(refusal("[1]"), HasSubstr("holds no results"));
  EXPECT_THAT(refusal(R"({"format": 2, "results": []})"), HasSubstr("use a newer one"));
  EXPECT_THAT(refusal(R"({"format": 1, "results": []})"), HasSubstr("'fpconform' not found"));
}

TEST(Digest, ChangesWithEveryBitAndWithTheLength) {
  const auto digest = [](const std::string& bytes) {
    Digest sum;
    sum.add(bytes);
    return sum.value();
  };
  const std::string zeros(150, '\0');
  EXPECT_NE(digest(zeros), digest(zeros + '\0'));
  for (size_t bit = 0; bit < 8 * zeros.size(); ++bit) {
    std::string changed = zeros;
    changed[bit / 8] = static_cast<char>(1 << (bit % 8));
    EXPECT_NE(digest(changed), digest(zeros));
  }
}

}  // namespace
}  // namespace fpconform
