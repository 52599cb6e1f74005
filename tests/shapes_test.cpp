// The shapes of the standard tier, --explore and --shape.

#include <set>

#include "cases/shapes/classes.h"
#include "cases/shapes/cover.h"
#include "engine/run/reach.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

constexpr const char* kRowFamily = "matmul/e4m3-e4m3-bf16/row";

std::vector<Case> reached(const Words& patterns, const Reach& reach, uint64_t seed = 1,
                          const ShapeLimits& shapes = {}) {
  return select_for({.limits = {.shapes = shapes}}, patterns, Tier::standard, reach, seed);
}

Words ids_in(const std::vector<Case>& cases) {
  Words ids;
  std::ranges::transform(cases, std::back_inserter(ids), &Case::id);
  return ids;
}

TEST(Cover, EachTwoClassesMeetUnlessTheyAreTooDear) {
  const AxisClasses classes{{1}, {2, 3}, {10, 20}, {1000}};
  const auto cost = [](const Shape& shape) {
    return static_cast<double>(shape[0] * shape[1] * shape[2] * shape[3]);
  };
  const std::vector<Shape> shapes = pairwise_cover({classes, classes, classes, classes}, {cost, 1e4, 1e5});
  EXPECT_LT(shapes.size(), 48);
  std::set<std::array<int64_t, 4>> met;
  const auto class_of = [&](int64_t extent) {
    return std::ranges::find_if(classes, [&](const ExtentClass& each) { return contains(each, extent); }) -
           classes.begin();
  };
  for (const Shape& shape : shapes) {
    EXPECT_LE(cost(shape), 1e5);
    for (int64_t one = 0; one < 4; ++one) {
      for (int64_t other = one + 1; other < 4; ++other)
        met.insert({one, class_of(shape[one]), other, class_of(shape[other])});
    }
  }
  EXPECT_EQ(met.size(), 6 * 15);
}

TEST(Shapes, EveryFamilyOfTheStandardTierMeetsThem) {
  std::map<std::string, int64_t> longest;
  for (const Case& test : select_cases(
           {"matmul", "attention", "quantize", "transpose-quantize", "dequantize", "rmsnorm-quantize"},
           Tier::standard, {})) {
    int64_t& extent = longest[std::string(test.stem().substr(0, test.stem().rfind('/')))];
    if (test.aim.name == "shapes" || test.aim.name == "bare-sat")
      extent = std::max(extent, std::ranges::max(test.shape));
  }
  EXPECT_GT(longest.size(), 300);
  for (const auto& [family, extent] : longest) EXPECT_GT(extent, 1024) << family;
}

TEST(Shapes, EachTermOfAMatmulCountsAndEachOutputIsPinned) {
  for (const char* accumulator : {"fp32", "hopper-fp8"}) {
    const Declaration declaration{parse_accumulator(accumulator)};
    for (const Case& test : select_cases({"matmul/e4m3-e4m3-f32/mx32/shapes"}, Tier::standard,
                                         fit_for({.declaration = declaration}))) {
      if (test.shape.back() > 8192 || test.shape.end()[-3] * test.shape.end()[-2] > 4096) continue;
      std::vector<bool> reached_k(test.shape.back());
      for (int part = 0; part < test.parts; ++part) {
        const Problem problem = test.problem(1, part);
        const Tensor& a = problem.input("a");
        for (int64_t i = 0; i < a.size(); ++i)
          reached_k[i % a.spec().columns()] = reached_k[i % a.spec().columns()] || a.code(i) != 0;
        const Strength strength = judge(problem, compute(problem), declaration).strength;
        EXPECT_EQ(strength.pinned, strength.outputs) << test.id;
      }
      EXPECT_FALSE(contains(reached_k, false)) << test.id;
    }
  }
}

TEST(Explore, AddsCasesThatTheirIdsRebuildInEveryOperation) {
  for (const Operation& operation : operations()) {
    const Words pattern{std::string(operation.name()) +
                        (operation.name() == "matmul" ? "/e4m3-e4m3-bf16" : "")};
    const std::vector<Case> cases = reached(pattern, {.explore = 3}, 5, {2, 2, 4});
    ASSERT_EQ(cases.size(), reached(pattern, {}, 5, {2, 2, 4}).size() + 3);
    for (const Case& explored : std::span(cases).last(3)) {
      const std::vector<Case> named = select_cases({explored.id}, Tier::smoke, {});
      ASSERT_EQ(ids_in(named), Words{explored.id});
      EXPECT_GE(named[0].parts, explored.parts);
      EXPECT_TRUE(std::ranges::equal(named[0].problem(5, 0).inputs[0].bytes(),
                                     explored.problem(5, 0).inputs[0].bytes()))
          << explored.id;
      EXPECT_NE(CasesById().find(explored.id), nullptr) << explored.id;
    }
  }
}

TEST(Explore, FollowsTheSeed) {
  const auto drawn = [](uint64_t seed) { return ids_in(reached({"neg/e4m3"}, {.explore = 8}, seed)); };
  EXPECT_EQ(drawn(1), drawn(1));
  EXPECT_NE(drawn(1), drawn(2));
}

TEST(Explore, FindsNothingOnARightKernel) {
  const Finished run = run_program({"run", "matmul/*", "*quantize", "attention", "convert", "--tier", "smoke",
                                    "--explore", "40", "--seed", "7"});
  EXPECT_EQ(run.exit_code, 0) << run.out;
  EXPECT_EQ(run.report["explore"], 40);
}

TEST(OwnShapes, ReplaceTheGeneratorsOwnAndAreFittedToTheLimits) {
  const Words ids =
      ids_in(reached({kRowFamily, "neg/e4m3"}, {.shapes = {{1, 70, 100}, {77}}}, 1, {1, 16, 1}));
  EXPECT_THAT(ids, testing::IsSupersetOf({"matmul/e4m3-e4m3-bf16/row/shapes/1x80x100",
                                          "matmul/e4m3-e4m3-bf16/row/bias/1x80x100",
                                          "neg/e4m3/rne-sat/every-code/77"}));
  EXPECT_THAT(ids, testing::Each(testing::AnyOf(testing::EndsWith("/1x80x100"),
                                                testing::EndsWith("/1x80x100/unit1x0x23"),
                                                testing::EndsWith("/77"))));
}

TEST(OwnShapes, EveryGeneratorFillsTheLeastOnes) {
  const Finished run =
      run_program({"run", "matmul/e4m3-e4m3-*/mx32", "matmul/*/nvfp4", "matmul/bf16-nf4-bf16",
                   "*quantize/*-e2m1", "attention/e4m3-bf16", "fma", "--shape", "1x1x1", "--shape", "2x3x1x5",
                   "--shape", "1x1", "--shape", "1x1x1x1x1", "--shape", "2x1x3x2x2x5"});
  EXPECT_EQ(run.exit_code, 0) << run.out;
}

TEST(OwnShapes, AreReadAsUsersTypeThem) {
  for (const char* text : {"1x7168x2112", " 1 X 7168 x 2112 ", "1,7168, 2112"})
    EXPECT_EQ(parse_shape(text), (Shape{1, 7168, 2112}));
  for (const char* text : {"", "x", "1xx2", "1x2x", "0x4", "-1x4", "1.5x4", "99999999999999999999"})
    EXPECT_THAT(usage_error([&] { parse_shape(text); }), HasSubstr("shape")) << text;
}

TEST(OwnShapes, OneThatCannotRunIsRefusedWithItsReason) {
  const auto refusal = [](const char* pattern, const Shape& shape) {
    return usage_error([&] { reached({pattern}, {.shapes = {shape}}); });
  };
  EXPECT_THAT(refusal(kRowFamily, {4, 4}), HasSubstr("MxNxK or BxMxNxK"));
  EXPECT_THAT(refusal(kRowFamily, {1 << 28, 1 << 28, 1 << 28, 1 << 28}), HasSubstr("past the limit"));
  EXPECT_THAT(refusal("attention/e4m3-bf16", {3, 2, 4, 4, 64}), HasSubstr("G must divide H"));
  EXPECT_THAT(refusal("matmul/*/code-pairs", {4, 4, 4}), HasSubstr("fixed shapes"));
}

TEST(LeavingOut, APatternWithAnExclamationMarkDoesSo) {
  const Words all = ids_in(reached({"neg/e4m3/rne-sat"}, {}));
  EXPECT_THAT(all, testing::Contains(HasSubstr("/shapes/")));
  Words others = all;
  std::erase_if(others, [](const std::string& id) { return id.find("/shapes/") != std::string::npos; });
  EXPECT_EQ(ids_in(reached({"neg/e4m3/rne-sat", "!*/shapes"}, {})), others);
  EXPECT_THAT(usage_error([] { reached({"neg", "!neg"}, {}); }), HasSubstr("leaves no case"));
}

}  // namespace
}  // namespace fpconform
