#include "engine/gate/waivers.h"

#include "engine/run/selection.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

const std::string kWaiver = R"(format = 1
[[waiver]]
name = "zeros"
reason = "It loses -0."
cases = "neg/e4m3/rne-sat"
signature = "zero-sign"
)";

std::vector<Waiver> read(const std::string& text) {
  const Scratch scratch;
  return read_waiver_file(scratch.write("known.toml", text));
}

const BackendInfo kBackend{
    .name = "mine:fast", .target = "gfx942", .device = "Board 2", .versions = {{"lib", "3.13.4"}}};

Result result_with(const std::vector<Symptoms>& findings,
                   const std::string& id = "neg/e4m3/rne-sat/every-code") {
  Result result{.id = id,
                .status = findings.empty() ? Status::pass : Status::fail,
                .implementations = {"jit:uni"},
                .failed_implementations = std::vector<std::string>(findings.empty() ? 0 : 1, "jit:uni")};
  for (const Symptoms symptoms : findings) ++result.verdict.findings[symptoms];
  return result;
}

Status status_under(const std::string& scope,
                    Result result = result_with({{Symptom::wrong_value, Symptom::zero_sign}})) {
  WaiverBook(read(kWaiver + scope), kBackend).apply(result);
  return result.status;
}

TEST(Waivers, CoverOnlyTheirCasesAndTheirSignature) {
  EXPECT_EQ(status_under(""), Status::waived);
  EXPECT_EQ(status_under("", result_with({{Symptom::zero_sign}}, "neg/e5m2/rne-sat/every-code")),
            Status::fail);
  EXPECT_EQ(status_under("", result_with({{Symptom::wrong_value}})), Status::fail);
  EXPECT_EQ(status_under("", result_with({{Symptom::zero_sign}, {Symptom::out_of_bounds_write}})),
            Status::fail);
}

TEST(Waivers, HoldOnlyInTheirScope) {
  for (const char* scope :
       {"backend = 'Mine'", "backend = 'mine:fast'", "target = ['gfx9*', 'sm_90']", "device = 'board *'",
        "implementation = 'jit:*'", "library = 'lib'\nsince = '3.13'\nbefore = '3.14'",
        "library = 'lib'\nsince = '3.9'"}) {
    EXPECT_EQ(status_under(scope), Status::waived) << scope;
  }
  for (const char* scope :
       {"backend = 'cpu'", "target = 'gfx950'", "device = 'board 1'", "implementation = 'ref:*'",
        "library = 'other'", "library = 'lib'\nbefore = '3.13'", "library = 'lib'\nsince = '3.13.5'"}) {
    EXPECT_EQ(status_under(scope), Status::fail) << scope;
  }
}

TEST(Waivers, OneThatNoCaseNeededFailsTheRunOnlyIfAllItsCasesRan) {
  const WaiverBook book(read(kWaiver), kBackend);
  const auto first_status = [&](std::vector<Result> results) {
    for (Result& result : results) book.apply(result);
    book.close(results, Tier::standard, {});
    return results.front().status;
  };
  std::vector<Result> results;
  for (const Case& test : select_cases({"neg/e4m3/rne-sat"}, Tier::standard, {}))
    results.push_back(result_with({}, test.id));
  EXPECT_EQ(first_status(results), Status::unexpected_pass);
  EXPECT_EQ(first_status({results.front()}), Status::pass);
  results.back() = result_with({{Symptom::zero_sign}}, results.back().id);
  EXPECT_EQ(first_status(results), Status::pass);
}

TEST(WaiverFile, AMistakeIsNamedWithItsLine) {
  const auto error_in = [](const std::string& text) { return usage_error([&] { read(text); }); };
  const auto without = [](const std::string& key) {
    std::string text = kWaiver;
    return text.insert(text.find(key + " ="), "#");
  };
  EXPECT_THAT(error_in(without("cases")), HasSubstr("known.toml:2: the waiver names no cases"));
  EXPECT_THAT(error_in(without("reason")), HasSubstr("gives no reason"));
  EXPECT_THAT(error_in(without("signature")), HasSubstr("has no signature"));
  EXPECT_THAT(error_in(without("cases") + "cases = 'neg/e3m4'"), HasSubstr("'neg/e3m4' matches no case"));
  EXPECT_THAT(error_in(kWaiver + "targets = 'x'"), HasSubstr("known.toml:7: unknown waiver key 'targets'"));
  EXPECT_THAT(error_in(kWaiver + "library = 'lib'\nbefore = 3.10"), HasSubstr("a version in quotes"));
  EXPECT_THAT(error_in(kWaiver + "before = '3'"), HasSubstr("add library"));
  EXPECT_THAT(error_in("format = 1\n[waiver]\nname = 'x'"), HasSubstr("start each with [[waiver]]"));
}

}  // namespace
}  // namespace fpconform
