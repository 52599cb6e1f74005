#include <map>
#include <set>

#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> ids_of(const std::vector<std::string>& patterns, Tier tier = Tier::standard,
                                const Fit& fit = {}) {
  std::vector<std::string> ids;
  for (const Case& test : select_cases(patterns, tier, fit)) ids.push_back(test.id);
  return ids;
}

Case case_named(const std::string& pattern) { return select_cases({pattern}, Tier::standard, {}).at(0); }

uint64_t digest(const Problem& problem) {
  uint64_t hash = 0;
  for (const Tensor& input : problem.inputs) {
    for (const std::byte byte : input.bytes()) hash = (hash ^ static_cast<uint64_t>(byte)) * 0x100000001B3;
  }
  return hash;
}

// How much a case can prove does not depend on what the kernel returned.
Strength strength_of(const Case& test, const Declaration& declaration) {
  const Problem problem = test.problem(1, 0);
  Outputs unwritten;
  unwritten.push_back(
      {Tensor(problem.outputs[0]), std::vector<bool>(static_cast<size_t>(problem.outputs[0].size()), true)});
  return judge(problem, unwritten, declaration).strength;
}

TEST(Cases, IdsAreUniqueAndNeedNoQuoting) {
  for (const int bits : {7, 10, 13, 23}) {
    std::set<std::string> seen;
    for (const Case& test : all_cases({bits})) {
      ASSERT_TRUE(seen.insert(test.id).second) << test.id;
      ASSERT_EQ(test.id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-/"), std::string::npos)
          << test.id;
    }
  }
}

TEST(Cases, EveryOperationIsInTheSmokeTier) {
  for (const Operation& operation : operations())
    EXPECT_FALSE(ids_of({std::string(operation.name())}, Tier::smoke).empty());
}

TEST(Cases, AnotherSeedGivesOtherInputs) {
  const Case test = case_named("matmul/e4m3-e4m3-bf16/mx32/mixed");
  EXPECT_EQ(digest(test.problem(1, 0)), digest(test.problem(1, 0)));
  EXPECT_NE(digest(test.problem(1, 0)), digest(test.problem(2, 0)));
}

TEST(Cases, EveryScaleByteReachesEveryPackedPositionOfBothOperands) {
  for (const std::string operand : {"a", "b"}) {
    const Case test = case_named("matmul/e4m3-e4m3-bf16/mx32/every-scale-" + operand);
    std::set<std::pair<Code, int64_t>> seen;
    for (int part = 0; part < test.parts; ++part) {
      const Problem problem = test.problem(1, part);
      const Tensor& data = problem.input(operand);
      // A scale over nothing but zeros would not show.
      for (int64_t i = 0; i < data.size(); ++i) {
        if (data.value(i) != 0) seen.emplace(problem.input("scale_" + operand).code(i / 32), i / 32 % 4);
      }
    }
    EXPECT_EQ(seen.size(), 256U * 4);
  }
}

TEST(Cases, SparseSumsStillReachEveryKPosition) {
  for (const Case& test : select_cases({"matmul/e4m3-e4m3-bf16/*/k-tail", "matmul/e4m3-e4m3-bf16/*/mixed"},
                                       Tier::standard, {13})) {
    const Problem problem = test.problem(1, 0);
    const Tensor& a = problem.input("a");
    std::set<int64_t> reached;
    for (int64_t i = 0; i < a.size(); ++i) {
      if (a.value(i) != 0) reached.insert(i % a.spec().columns());
    }
    EXPECT_EQ(std::ssize(reached), a.spec().columns()) << test.id;
  }
}

// A sound bound for a 13-bit unit accepts almost anything on random data, so this is where the suite's power
// lies.
TEST(Cases, BuiltCasesPinEveryOutputOnNarrowUnits) {
  const std::vector<std::string_view> bounded{"random", "wide-range", "full-precision-scales", "same-sign",
                                              "nonfinite"};
  for (const char* name : {"fp32", "hopper-fp8", "cdna4"}) {
    const Declaration declaration{parse_accumulator(name)};
    for (const Case& test : select_cases({"matmul/e4m3-e4m3-f32/mx32", "matmul/e4m3-e5m2-bf16/1x128-128x128",
                                          "matmul/e4m3-e4m3-e4m3/row", "matmul/e2m1-e2m1-bf16/nvfp4"},
                                         Tier::standard, fit_for({.declaration = declaration}))) {
      if (contains(bounded, test.aim.name) || test.aim.name == "shapes" ||
          test.aim.name.starts_with("step-") || test.aim.is_hazard)
        continue;
      const Strength strength = strength_of(test, declaration);
      EXPECT_EQ(strength.pinned, strength.outputs) << test.id << " " << name;
      EXPECT_GT(strength.nonzero, 0) << test.id;
    }
  }
}

TEST(Selection, AStarCrossesSlashesAndAPrefixEndsAtOne) {
  EXPECT_THAT(ids_of({"convert/f32-e4m3/*ne-sat/ties"}), ElementsAre("convert/f32-e4m3/rne-sat/ties"));
  EXPECT_EQ(ids_of({"convert/f32-e4m3/"}), ids_of({"convert/f32-e4m3/*"}));
  EXPECT_THAT(ids_of({"convert/f32-e4m3"}), testing::Each(testing::Not(HasSubstr("fnuz"))));
  EXPECT_EQ(ids_of({"neg/e4m3", "neg/e4m3/rne-sat"}), ids_of({"neg/e4m3"}));
}

TEST(Selection, AFullIdSelectsItsCaseWhateverTheTierAndTheFit) {
  for (const std::string id :
       {"convert/f32-e4m3/rne-sat/exhaustive", "matmul/e4m3-e4m3-bf16/mx32/high-bit-scales/16x16x128",
        "matmul/e4m3-e4m3-bf16/mx32/cancellation/16x16x128/acc13"}) {
    EXPECT_THAT(ids_of({id}, Tier::smoke), ElementsAre(id));
  }
}

TEST(Selection, EachPatternMustMatchSomething) {
  EXPECT_THAT(usage_error([] { ids_of({"neg", "nag"}); }), HasSubstr("'nag' matches no case"));
}

TEST(Selection, ManyStarsTakeNoTime) {
  std::string pattern;
  for (int i = 0; i < 200; ++i) pattern += "*a";
  EXPECT_FALSE(matches(pattern + "b", std::string(1000, 'a')));
  EXPECT_TRUE(matches(pattern, std::string(1000, 'a')));
}

}  // namespace
}  // namespace fpconform
