#include "references/attention/attention.h"

#include <boost/multiprecision/cpp_bin_float.hpp>

#include "cases/shapes/space.h"
#include "cases/values.h"
#include "engine/run/selection.h"
#include "operations/operation.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;
using Real =
    boost::multiprecision::number<boost::multiprecision::cpp_bin_float<50>, boost::multiprecision::et_off>;

// One head of depth 1 with a query of 1, so that the keys are the logits.
Problem with_logits(int64_t queries, const std::vector<double>& logits, const std::vector<double>& values,
                    const std::string& causal = "none") {
  Problem problem{.op = "attention", .attributes = {{"causal", causal}}};
  add_values(problem, "q", kE4m3, {1, queries, 1}, {1});
  add_values(problem, "k", kE4m3, {1, std::ssize(logits), 1}, logits);
  add_values(problem, "v", kE4m3, {1, std::ssize(logits), 1}, values);
  problem.add_out({&kBf16}, {1, queries, 1});
  return problem;
}

std::vector<double> exact_values(const Problem& problem) {
  std::vector<double> values;
  for (const Expectation& each : expectations(problem, {}, {})) values.push_back(each.exact);
  return values;
}

TEST(Attention, TheTwoCausalRulesAlignOtherCorners) {
  EXPECT_THAT(exact_values(with_logits(2, {0, 0, 0, 0}, {1, 3, 5, 7}, "top-left")), ElementsAre(1, 2));
  EXPECT_THAT(exact_values(with_logits(2, {0, 0, 0, 0}, {1, 3, 5, 7}, "bottom-right")),
              ElementsAre(testing::DoubleEq(3), 4));
}

TEST(Attention, ARowWithoutKeysIsZeroOrNanAsDeclared) {
  const Problem problem = with_logits(2, {0}, {5}, "bottom-right");
  const auto accepted = [&](const char* choice) {
    return values_in(expectations(problem, {}, declared({{"masked_row", choice}}))[0].set, kBf16);
  };
  EXPECT_THAT(accepted("zero"), ElementsAre(0, 0));
  EXPECT_THAT(accepted("nan"), ElementsAre(testing::IsNan()));
  EXPECT_THAT(values_in(expectations(problem, {}, {})[1].set, kBf16), ElementsAre(5));
}

TEST(Attention, Fp8ProbabilitiesCostASixteenthUnlessTheyMayVanish) {
  std::vector<double> logits(4096, -7.5);
  logits[0] = 0;
  const auto bound = [&](const char* scale) {
    return expectations(with_logits(1, logits, {1}), {},
                        declared({{"probabilities", "e4m3"}, {"probability_scale", scale}}))[0]
        .bound;
  };
  EXPECT_NEAR(bound("256"), 1.0 / 15, 0.003);
  EXPECT_GT(bound("1"), 0.69);
}

TEST(Attention, Float64IsFarCloserToTheDefinitionThanTheBound) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const int64_t keys = random.between(1, 12);
    const int64_t depth = random.between(1, 6);
    Problem problem{.op = "attention", .attributes = {{"causal", "none"}}};
    for (const auto& [name, shape] : {std::pair{"q", Shape{1, 1, depth}},
                                      {"k", {1, keys, depth}},
                                      {"v", {1, keys, 1}},
                                      {"mask", {1, 1, keys}},
                                      {"alpha", {1}},
                                      {"scale_v", {1, 1, 1}}}) {
      Tensor& tensor = problem.add_input(name, std::string_view(name).size() == 1 ? kE5m2 : kF32, shape);
      for (int64_t i = 0; i < tensor.size(); ++i) store(tensor, i, 2 * random.normal());
    }
    problem.add_out({&kF32}, {1, 1, 1});
    const auto at = [&](const char* name, int64_t i) { return Real(problem.input(name).value(i)); };
    Real total = 0;
    Real sum = 0;
    for (int64_t key = 0; key < keys; ++key) {
      Real logit = at("mask", key);
      for (int64_t d = 0; d < depth; ++d) logit += at("alpha", 0) * at("q", d) * at("k", (key * depth) + d);
      total += exp(logit);
      sum += exp(logit) * at("v", key) * at("scale_v", 0);
    }
    const Expectation expected = expectations(problem, {}, {})[0];
    ASSERT_TRUE(static_cast<double>(abs((sum / total) - expected.exact)) <= expected.bound * 0x1p-10);
  });
}

TEST(Attention, NoCaseIsWeakEvenWithFp8ProbabilitiesOnANarrowUnit) {
  const Declaration declaration = declared({{"accumulator", "hopper-fp8:128"}, {"probabilities", "e4m3"}});
  for (const Case& test : select_cases({"attention/e4m3-bf16"}, Tier::standard, {})) {
    if (test.aim.name == "random" || (test.aim.name == "shapes" && test.space->cost(test.shape) > 0x1p17))
      continue;
    const Problem problem = test.problem(1, 0);
    EXPECT_EQ(status_of(judge(problem, compute(problem), declaration)), Status::pass) << test.id;
  }
}

}  // namespace
}  // namespace fpconform
