// The counts of functional coverage, against counts that share no code with them.

#include "bringup/coverage/coverage.h"

#include <cmath>
#include <map>

#include "engine/run/selection.h"
#include "operations/operation.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;
using Hits = std::map<std::string, int64_t>;

CoverGroup corners_of(const Problem& problem, const Properties& keys = {}) {
  const Outputs outputs = find_operation(problem.op).compute == nullptr ? Outputs{} : compute(problem);
  return count_corners(problem.op + "/formats/mode/case", problem, outputs, declared(keys));
}

Hits hits_in(const CoverGroup& group, const std::string& point = "") {
  Hits hits;
  for (const Bin& bin : group.bins) {
    if (bin.hits > 0 && bin.name.starts_with(point)) hits[bin.name] = bin.hits;
  }
  return hits;
}

Words bins_of_kind(const CoverGroup& group, BinKind kind) {
  Words names;
  for (const Bin& bin : group.bins) {
    if (bin.kind == kind) names.push_back(bin.name);
  }
  return names;
}

Problem conversion_of(const Format& from, const Encoding& to, const std::vector<double>& values) {
  Problem problem{.op = "convert"};
  add_values(problem, "x", from, {std::ssize(values)}, values);
  problem.add_out(to, {std::ssize(values)});
  return problem;
}

// Classifies a finite magnitude by its neighbours in a table of E4M3's values, which goes on past 448.
void add_e4m3_corners(double x, Rounding rounding, Hits& hits) {
  static const std::vector<double> grid = [] {
    std::vector<double> values(129);
    for (int code = 0; code < 129; ++code)
      values[code] = code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + (code % 8), (code / 8) - 10);
    return values;
  }();
  const double size = std::fabs(x);
  const auto lower = std::ranges::upper_bound(grid, size) - grid.begin() - 1;
  if (lower > 126) {
    ++hits["result.overflow"];
    return;
  }
  const double beyond_half = size - ((grid[lower] + grid[lower + 1]) / 2);
  const bool is_exact = size == grid[lower];
  const bool to_nearest = beyond_half > 0 || (beyond_half == 0 && lower % 2 == 1);
  const auto code = lower + (!is_exact && (rounding == Rounding::up ? x > 0 : to_nearest) ? 1 : 0);
  for (const auto& [name, is_met] :
       {std::pair{"rounding.exact", is_exact},
        {"rounding.below-half", !is_exact && beyond_half < 0},
        {"rounding.tie-even", beyond_half == 0 && lower % 2 == 0},
        {"rounding.tie-odd", beyond_half == 0 && lower % 2 == 1},
        {"rounding.above-half", beyond_half > 0},
        {"rounding.just-above-half", beyond_half > 0 && 256 * beyond_half < grid[lower + 1] - grid[lower]},
        {"rounding.carry", code != lower && code % 8 == 0},
        {"rounding.negative", !is_exact && x < 0},
        {"result.underflow", code == 0},
        {"result.subnormal", code > 0 && code < 8},
        {"result.rounds-to-normal", code == 8 && lower == 7},
        {"result.normal", lower >= 8 && code < 126},
        {"result.largest", code == 126},
        {"result.overflow", code == 127}}) {
    if (is_met) ++hits[name];
  }
}

TEST(Coverage, OfEveryF16ToE4m3EqualsASearchInATable) {
  for (const Rounding rounding : {Rounding::nearest_even, Rounding::up}) {
    Problem problem = conversion_of(kF16, {&kE4m3, rounding}, std::vector<double>(65536));
    Hits due{{"x.zero", 1},      {"x.negative-zero", 1},      {"x.subnormal", 2046},  {"x.normal", 61438},
             {"x.largest", 2},   {"x.infinity", 2},           {"x.nan", 2046},        {"x.negative", 31744},
             {"result.zero", 1}, {"result.negative-zero", 1}, {"result.infinity", 2}, {"result.nan", 2046}};
    for (Code code = 0; code < 65536; ++code) {
      problem.input("x").set_code(code, code);
      if (const double x = decode(kF16, code); std::isfinite(x) && x != 0) add_e4m3_corners(x, rounding, due);
    }
    const CoverGroup group = corners_of(problem);
    EXPECT_EQ(hits_in(group), due) << name_of(rounding);
    EXPECT_EQ(std::pair(group.inputs, group.examined), (std::pair<int64_t, int64_t>(65536, 65536)));
    EXPECT_EQ(group.family, "convert/formats/mode");
  }
}

TEST(Coverage, TellsEmptyBinsFromUnreachableOnes) {
  const auto unreachable = [](const Format& from, const Encoding& to) {
    return bins_of_kind(corners_of(conversion_of(from, to, {1})), BinKind::unreachable);
  };
  EXPECT_EQ(unreachable(kF32, {&kE4m3}), Words{});
  // No f32 is large enough to be cut to more than the largest bf16, and cutting never carries.
  EXPECT_EQ(unreachable(kF32, {&kBf16, Rounding::toward_zero}),
            (Words{"rounding.carry", "result.rounds-to-normal", "result.overflow"}));
  const CoverGroup widened = corners_of(conversion_of(kE2m1, {&kF32}, {1}));
  EXPECT_EQ(bins_of_kind(widened, BinKind::reachable),
            (Words{"x.zero", "x.negative-zero", "x.subnormal", "x.normal", "x.largest", "x.negative",
                   "rounding.exact", "result.zero", "result.negative-zero", "result.normal"}));
  EXPECT_EQ(std::ranges::count_if(widened.bins, &Bin::is_empty), 7);
}

TEST(Coverage, CountsNoInputOfWhichAnyResultWouldPass) {
  const Problem problem = conversion_of(kF32, {&kE8m0}, {-4, 3});
  const CoverGroup open = corners_of(problem);
  EXPECT_EQ(hits_in(open), (Hits{{"x.normal", 1}, {"result.normal", 1}}));
  EXPECT_THAT(bins_of_kind(open, BinKind::unjudged),
              testing::IsSupersetOf({"x.negative", "rounding.tie-even"}));
  const CoverGroup settled =
      corners_of(problem, {{"negative_to_unsigned", "magnitude"}, {"e8m0_ties", "up"}});
  EXPECT_THAT(hits_in(settled), testing::IsSupersetOf(Hits{{"x.negative", 1}, {"rounding.tie-even", 1}}));
}

TEST(Coverage, OfSumsIsWhatIsWorkedOutOnPaper) {
  Problem problem{.op = "add"};
  add_values(problem, "a", kE4m3, {4}, {16, 18, 448, 1});
  add_values(problem, "b", kE4m3, {4}, {1, 1, 448, -1});
  problem.add_out({&kE4m3}, {4});
  const CoverGroup group = corners_of(problem);
  EXPECT_EQ(hits_in(group, "r"), (Hits{{"rounding.tie-even", 1},
                                       {"rounding.tie-odd", 1},
                                       {"result.normal", 2},
                                       {"result.overflow", 1},
                                       {"result.zero", 1}}));
  EXPECT_EQ(hits_in(group, "b"), (Hits{{"b.normal", 3}, {"b.largest", 1}, {"b.negative", 1}}));
  // A sum in the subnormal range is exact, and an addend of half a place has no bits far below that.
  EXPECT_EQ(bins_of_kind(group, BinKind::unreachable),
            (Words{"a.infinity", "b.infinity", "rounding.just-above-half", "result.underflow",
                   "result.rounds-to-normal", "result.infinity"}));
}

TEST(Coverage, OfAQuantizerIsWhatIsWorkedOutOnPaper) {
  const auto under = [](const std::string& rule) {
    Problem problem{.op = "quantize", .attributes = {{"block", "1x2"}, {"scale_rule", rule}}};
    add_values(problem, "x", kF32, {3, 2}, {256, 17, 511, 0x1p-20, 0, 0});
    problem.add_output("scale", kE8m0, {3, 1});
    problem.add_out({&kE4m3, Rounding::nearest_even, Overflow::saturate}, {3, 2});
    return corners_of(problem);
  };
  EXPECT_EQ(
      hits_in(under("floor"), "result"),
      (Hits{{"result.normal", 2}, {"result.overflow", 1}, {"result.underflow", 1}, {"result.zero", 2}}));
  EXPECT_EQ(hits_in(under("floor"), "rounding.tie"), (Hits{{"rounding.tie-even", 1}}));
  EXPECT_EQ(hits_in(under("floor"), "block"),
            (Hits{{"block.power-of-two", 1}, {"block.below-power-of-two", 1}}));
  EXPECT_THAT(bins_of_kind(under("floor"), BinKind::unjudged), testing::Contains("block.zeros"));
  EXPECT_EQ(bins_of_kind(under("rceil"), BinKind::unreachable), Words{"result.overflow"});
  EXPECT_EQ(bins_of_kind(under("ceil"), BinKind::unreachable), (Words{"result.largest", "result.overflow"}));
}

Problem dot_products_of(int64_t rows, int64_t depth, const std::vector<double>& a,
                        const std::vector<double>& b) {
  Problem problem{.op = "matmul"};
  add_values(problem, "a", kE4m3, {rows, depth}, a);
  add_values(problem, "b", kE4m3, {std::ssize(b) / depth, depth}, b);
  problem.add_out({&kF32}, {rows, std::ssize(b) / depth});
  return problem;
}

TEST(Coverage, OfDotProductsIsWhatIsWorkedOutOnPaper) {
  // The sums are 2^16 + 2^-8, which is a tie in f32, then 1 - 1, and then 2^8 + 2^-13.
  const Problem problem = dot_products_of(3, 2, {256, 0x1p-4, 0x1p-8, -16, 1, 0x1p-9}, {256, 0x1p-4});
  const CoverGroup group = corners_of(problem);
  EXPECT_EQ(group.family, "matmul/formats");
  EXPECT_EQ(hits_in(group, "a."), (Hits{{"a.normal", 3}, {"a.subnormal", 2}, {"a.negative", 1}}));
  EXPECT_EQ(hits_in(group, "result"), (Hits{{"result.normal", 2}, {"result.zero", 1}}));
  EXPECT_THAT(hits_in(group), testing::IsSupersetOf(Hits{{"step.tie", 1},
                                                         {"step.inexact", 1},
                                                         {"step.full-cancellation", 1},
                                                         {"step.subnormal-operand", 2}}));
  EXPECT_THAT(
      bins_of_kind(group, BinKind::unreachable),
      testing::IsSupersetOf({"step.shifted-out", "step.overflow", "step.invalid", "result.subnormal"}));
  EXPECT_EQ(hits_in(corners_of(problem, {{"accumulator", "hopper-fp8"}}), "step.shifted"),
            (Hits{{"step.shifted-out", 2}}));
  EXPECT_THAT(bins_of_kind(corners_of(problem, {{"accumulator.format", "f16"}}), BinKind::reachable),
              testing::IsSupersetOf({"step.overflow", "step.overflow-on-the-way", "step.subnormal-result"}));
}

TEST(Coverage, OfALargeMatmulIsASampleThatSaysSo) {
  const std::vector<double> ones(size_t{128} * 256, 1);
  const CoverGroup group = corners_of(dot_products_of(128, 256, ones, ones));
  EXPECT_EQ(group.inputs, 128 * 128);
  EXPECT_THAT(group.examined, testing::AllOf(testing::Gt(2000), testing::Le(4096)));
  EXPECT_EQ(hits_in(group, "result"), (Hits{{"result.normal", group.examined}}));
}

// With every code 0 but for scales of 1, a problem shows which bins are claimed to be unreachable.
TEST(Coverage, NoCaseHitsABinThatIsCalledUnreachable) {
  const std::vector<Case> cases =
      select_cases({"convert", "*quantize", "matmul", "fma", "div"}, Tier::smoke, {});
  int64_t claims = 0;
  for (size_t i = 0; i < cases.size(); i += 23) {
    const Problem problem = cases[i].problem(1, 0);
    if (problem.is_stochastic() || problem.outputs.front().size() > 1 << 14) continue;
    Problem blank = problem;
    for (Tensor& input : blank.inputs) {
      if (find_operation(blank.op).signature.tensor(input.spec().name).purpose == Purpose::operand)
        std::ranges::fill(input.bytes(), std::byte{0});
    }
    const Hits hits = hits_in(corners_of(problem));
    for (const std::string& name : bins_of_kind(corners_of(blank), BinKind::unreachable)) {
      ++claims;
      EXPECT_FALSE(hits.contains(name)) << cases[i].id << " hits " << name;
    }
  }
  EXPECT_GT(claims, 100);
}

class CoverageOfARun : public testing::Test {
 protected:
  static Finished run_with(const Words& more) {
    return run_program(Words{"run", "convert/f32-bf16", "matmul/e4m3-e4m3-f32/unscaled/neutral", "--tier",
                             "smoke", "--backend", test_module("new_chip")} +
                       more);
  }

  Scratch scratch;
};

TEST_F(CoverageOfARun, IsCountedOnlyOnRequestAndOnlyForWhatRan) {
  const Finished plain = run_with({});
  EXPECT_THAT(plain.report.dump() + plain.out, testing::Not(HasSubstr("coverage")));
  const Finished counted = run_with({"--coverage", "--repeat", "2"});
  EXPECT_THAT(counted.out, HasSubstr("reachable bins hit"));
  EXPECT_THAT(counted.out, testing::ContainsRegex("empty +matmul/e4m3-e4m3-f32 on mac: "));
  int64_t outputs = 0;
  for (const nlohmann::json& result : counted.results()) {
    EXPECT_EQ(result.contains("coverage"), result["status"] == "pass") << result;
    if (result.contains("strength")) outputs += result["strength"]["outputs"].get<int64_t>();
  }
  int64_t inputs = 0;
  for (const nlohmann::json& group : counted.report["coverage"]) inputs += group["inputs"].get<int64_t>();
  EXPECT_EQ(inputs, outputs);
  EXPECT_GT(counted.count("unsupported"), 0);
}

TEST_F(CoverageOfARun, SurvivesShardsJournalsAndResuming) {
  const std::string journal = scratch.path("journal");
  const nlohmann::json whole = run_with({"--coverage", "--journal", journal}).report["coverage"];
  ASSERT_EQ(whole.size(), 2U);
  const std::string lines = read_file(journal);
  scratch.write("journal", lines.substr(0, lines.size() * 2 / 3));
  EXPECT_THAT(run_with({"--journal", journal, "--resume"}).err,
              HasSubstr("--coverage is 'on' in the journal"));
  const Finished resumed = run_with({"--coverage", "--journal", journal, "--resume"});
  EXPECT_THAT(resumed.err, HasSubstr("going on after"));
  EXPECT_EQ(resumed.report["coverage"], whole);

  const std::string first = scratch.write("0.json", run_with({"--coverage", "--shard", "0/2"}).report.dump());
  const std::string second =
      scratch.write("1.json", run_with({"--coverage", "--shard", "1/2"}).report.dump());
  ASSERT_EQ(run_program({"merge", first, second, "--json", scratch.path("all.json")}).exit_code, 0);
  EXPECT_EQ(nlohmann::json::parse(read_file(scratch.path("all.json")))["coverage"], whole);
  scratch.write("1.json", run_with({"--shard", "1/2"}).report.dump());
  EXPECT_THAT(run_program({"merge", first, second}).err, HasSubstr("--coverage is 'on'"));
}

}  // namespace
}  // namespace fpconform
