#include "references/convert/stochastic.h"

#include "cases/values.h"
#include "operations/operation.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;

// 1.03125 is a quarter of the way from 1 to 1.125.
Problem quarters(const Shape& shape) {
  Problem problem{.op = "convert"};
  add_values(problem, "x", kF32, shape, {1.03125});
  problem.add_out({&kE4m3}, shape);
  problem.attributes["rounding"] = kStochastic;
  return problem;
}

std::vector<std::string> symptoms_of(const Problem& problem, const std::vector<double>& out,
                                     const Declaration& declaration = {}) {
  Symptoms all;
  for (const auto& finding :
       judge(problem, {output_with_values(problem.outputs[0], out)}, declaration).findings)
    all.add(finding.first);
  return all.names();
}

std::vector<double> with_ups(size_t ups, size_t count) {
  std::vector<double> values(count, 1);
  std::fill_n(values.begin(), ups, 1.125);
  return values;
}

TEST(Stochastic, TheThresholdIsWhereChanceFallsBelowOneIn2To64) {
  // (1/4)^32 is 2^-64, and the test has two sides.
  EXPECT_THAT(symptoms_of(quarters({32}), {1.125}), ElementsAre());
  EXPECT_THAT(symptoms_of(quarters({33}), {1.125}), ElementsAre("biased"));
  EXPECT_THAT(symptoms_of(quarters({10000}), with_ups(2850, 10000)), ElementsAre());
  EXPECT_THAT(symptoms_of(quarters({10000}), with_ups(2950, 10000)), ElementsAre("biased"));
  EXPECT_THAT(symptoms_of(quarters({10000}), with_ups(2050, 10000)), ElementsAre("biased"));
}

TEST(Stochastic, FewDeclaredBitsExcuseOnlyWhatTheyCannotResolve) {
  EXPECT_THAT(symptoms_of(quarters({1000}), {1}, declared({{"stochastic_bits", "1"}})), ElementsAre());
  EXPECT_THAT(symptoms_of(quarters({1000}), {1}, declared({{"stochastic_bits", "2"}})),
              ElementsAre("biased"));
}

TEST(Stochastic, ATinyValueKeepsItsSign) {
  Problem problem{.op = "convert"};
  add_values(problem, "x", kF32, {1}, {-0x1p-12});
  problem.add_out({&kE4m3}, {1});
  problem.attributes["rounding"] = kStochastic;
  EXPECT_THAT(symptoms_of(problem, {-0.0}), ElementsAre());
  EXPECT_THAT(symptoms_of(problem, {0.0}), testing::Contains("zero-sign"));
}

TEST(Stochastic, EqualDrawsFailOnlyUnderOtherSeeds) {
  for (const double second : {7, 8}) {
    Problem problem = quarters({2, 400});
    Tensor& seeds = problem.add_input("seed", kU32, {2, 1});
    seeds.set_code(0, 7);
    seeds.set_code(1, static_cast<Code>(second));
    EXPECT_EQ(symptoms_of(problem, with_ups(1, 4)).size(), second == 7 ? 0 : 1);
  }
}

TEST(Stochastic, GivenBitsHaveOneRightResult) {
  Problem problem = quarters({4});
  problem.attributes["random_bits"] = "2";
  Tensor& bits = problem.add_input("random", kU32, {4});
  for (Code i = 0; i < 4; ++i) bits.set_code(i, 0xFFFFFFF0 + i);
  EXPECT_THAT(symptoms_of(problem, {1, 1, 1, 1.125}), ElementsAre());
  EXPECT_THAT(symptoms_of(problem, {1.125, 1, 1, 1}), testing::Contains("wrong-value"));
}

}  // namespace
}  // namespace fpconform
