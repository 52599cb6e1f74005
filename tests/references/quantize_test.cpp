#include "references/quantize/quantize.h"

#include <cmath>

#include "cases/values.h"
#include "operations/interpret.h"
#include "operations/operation.h"
#include "references/dequantize.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;

std::vector<int> exponents_by_rule(double largest, const Format& element) {
  std::vector<int> exponents;
  for (const ScaleRule rule : {ScaleRule::floor, ScaleRule::ceil, ScaleRule::rceil, ScaleRule::even}) {
    exponents.push_back(mx_scale_exponent(largest, element, rule));
  }
  return exponents;
}

// One block that is one row.
Verdict verdict_of(const std::vector<double>& x, const std::string& rule, const Format& scale_format,
                   double scale, const std::vector<double>& out, const Properties& entries = {}) {
  const Shape shape{1, std::ssize(x)};
  Problem problem{.op = "quantize", .attributes = {{"block", shape_text(shape)}, {"scale_rule", rule}}};
  add_values(problem, "x", kF32, shape, x);
  problem.add_out({&kE4m3, Rounding::nearest_even, Overflow::saturate}, shape);
  problem.add_output("scale", scale_format, {1, 1});
  return judge(problem,
               {output_with_values(problem.outputs[0], out), output_with_values(problem.outputs[1], {scale})},
               declared(entries));
}

TEST(Quantize, TheMxRulesStepAtDifferentMaxima) {
  EXPECT_THAT(exponents_by_rule(256, kE4m3), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(exponents_by_rule(448, kE4m3), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(exponents_by_rule(480, kE4m3), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(exponents_by_rule(496, kE4m3), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(exponents_by_rule(6.5, kE2m1), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(exponents_by_rule(7, kE2m1), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(exponents_by_rule(0x1.FFFFFEp7, kE4m3), ElementsAre(-1, 0, 0, 0));
  EXPECT_THAT(exponents_by_rule(0x1p-140, kE4m3), ElementsAre(-127, -127, -127, -127));
}

TEST(Quantize, AWrongScaleFailsOnceAndItsElementsAreJudgedAgainstIt) {
  EXPECT_EQ(verdict_of({500, 3}, "floor", kE8m0, 1, {448, 3}).wrong, 0);
  EXPECT_EQ(verdict_of({500, 3}, "floor", kE8m0, 2, {256, 1.5}).wrong, 1);
  EXPECT_EQ(verdict_of({500, 3}, "floor", kE8m0, 1, {kNan, 3}).wrong, 1);
}

TEST(Quantize, AnF32ScaleMayBeOffByItsRoundingsAndNoMore) {
  const double scale = 100.0 / 448;
  EXPECT_EQ(verdict_of({100}, "amax", kF32, neighbour(scale, kF32, 0), {448}).wrong, 0);
  EXPECT_EQ(verdict_of({100}, "amax", kF32, neighbour(scale, kF32, 3), {448}).wrong, 1);
}

TEST(Quantize, DividingAndMultiplyingByAReciprocalBothPass) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const auto largest = static_cast<float>(random_magnitude(random, -20, 20));
    const float scale = random.coin() ? largest / 448 : largest * (1.0F / 448);
    // Next to ties, where the routes part.
    std::vector<double> x{largest};
    for (Code code = 0; code < kE4m3.max_code(); ++code)
      x.push_back(static_cast<float>(scale * midpoint_above(kE4m3, code)));
    for (int route = 0; route < 3; ++route) {
      std::vector<double> out;
      for (const double wide : x) {
        const auto value = static_cast<float>(wide);
        out.push_back(std::array{value / scale, value * (1 / scale), value * (448 / largest)}[route]);
      }
      ASSERT_TRUE(verdict_of(x, "amax", kF32, scale, out).wrong == 0);
    }
  });
}

TEST(Quantize, APowerOfTwoScaleLeavesNoRoomAtATie) {
  EXPECT_EQ(verdict_of({448, 1.0625}, "amax", kF32, 1, {448, 1}).wrong, 0);
  EXPECT_EQ(verdict_of({448, 1.0625}, "amax", kF32, 1, {448, 1.125}).wrong, 1);
}

TEST(Quantize, AZeroBlockMayHaveAnyFiniteScaleButItsElementsAreZero) {
  EXPECT_EQ(verdict_of({0, 0}, "amax", kF32, 1, {0, 0}).wrong, 0);
  EXPECT_EQ(verdict_of({0, 0}, "amax", kF32, 0, {kNan, kNan}).wrong, 2);
  EXPECT_EQ(verdict_of({0, 0}, "floor", kE8m0, 1, {0, 0}, {{"zero_block", "by-rule"}}).wrong, 1);
}

TEST(Quantize, ANanMustSurviveInTheScaleOrInItsElement) {
  EXPECT_EQ(verdict_of({kNan, 256}, "floor", kE8m0, kNan, {1, 2}).wrong, 0);
  EXPECT_EQ(verdict_of({kNan, 256}, "floor", kE8m0, 1, {kNan, 256}).wrong, 0);
  EXPECT_EQ(verdict_of({kNan, 256}, "floor", kE8m0, 1, {448, 256}).wrong, 1);
}

TEST(Dequantize, TheSmallestScaleByteIsNotZeroAndTheLargestIsNan) {
  Problem problem{.op = "dequantize", .attributes = {{"block", "1x2"}}};
  add_values(problem, "x", kE4m3, {1, 4}, {4, -1, 0, 2});
  add_values(problem, "scale", kE8m0, {1, 2}, {0x1p-127, kNan});
  problem.add_out({&kF32}, {1, 4});
  const auto wrong = [&](const std::vector<double>& out) {
    return judge(problem, {output_with_values(problem.outputs[0], out)}, {}).wrong;
  };
  EXPECT_EQ(wrong({0x1p-125, -0x1p-127, kNan, kNan}), 0);
  EXPECT_EQ(wrong({0, -0.0, kNan, kInfinity}), 3);
}

TEST(TransposeQuantize, ABlockIsAColumnOfXAndAFailureNamesItsPlaceInX) {
  Problem problem{.op = "transpose-quantize", .attributes = {{"block", "1x32"}, {"scale_rule", "floor"}}};
  add_values(problem, "x", kF32, {2, 3}, {1, 16, 256, 0.5, 24, -256});
  problem.add_out({&kE2m1}, {3, 2});
  problem.add_output("scale", kE8m0, {3, 1});
  Outputs outputs{output_with_values(problem.outputs[0], {4, 2, 4, 6, 4, -4}),
                  output_with_values(problem.outputs[1], {0.25, 4, 64})};
  EXPECT_FALSE(judge(problem, outputs, {}).failed());
  EXPECT_TRUE(std::ranges::equal(compute(problem)[0].tensor.bytes(), outputs[0].tensor.bytes()));

  const Dump dump{{{"x", raw_tensor(problem.input("x"))},
                   {"out", raw_tensor(outputs[0].tensor)},
                   {"scale", raw_tensor(outputs[1].tensor)}},
                  {{"scale_rule", "floor"}}};
  EXPECT_EQ(interpret(dump, {}).problem.op, problem.op);

  outputs[0].tensor.set_code(4, 0);
  const Mismatch wrong = judge(problem, outputs, {}).mismatches.at(0);
  EXPECT_EQ(wrong.got.name, "out[2,0]");
  EXPECT_EQ(wrong.inputs.at(0).name, "x[0,2]");
}

}  // namespace
}  // namespace fpconform
