// The references of serving kernels, on problems that are small enough to work out by hand.

#include <cmath>
#include <numbers>

#include "operations/operation.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using Numbers = std::vector<double>;

Verdict verdict_on(const Problem& problem, const std::vector<Numbers>& values, const Properties& keys = {}) {
  Outputs outputs;
  for (size_t i = 0; i < values.size(); ++i)
    outputs.push_back(output_with_values(problem.outputs[i], values[i]));
  return judge(problem, outputs, declared(keys));
}

int64_t wrong_among(const Problem& problem, const Numbers& out, const Properties& keys = {}) {
  return verdict_on(problem, {out}, keys).wrong;
}

// Expert g multiplies by 1, 2 or 4.
Problem three_experts(const Shape& of_a, const Numbers& a, const Shape& of_out) {
  Problem problem{.op = "grouped-matmul"};
  add_values(problem, "a", kBf16, of_a, a);
  add_values(problem, "b", kBf16, {3, 1, 1}, {1, 2, 4});
  problem.add_out({&kBf16}, of_out);
  return problem;
}

TEST(GroupedMatmul, OffsetsEndTheGroupsAndLaterRowsAreFree) {
  Problem problem = three_experts({4, 1}, {1, 3, 5, kNan}, {4, 1});
  add_values(problem, "offsets", kI32, {3}, {1, 1, 3});
  EXPECT_EQ(wrong_among(problem, {1, 12, 20, 99}), 0);
  EXPECT_EQ(wrong_among(problem, {1, 6, 20, 99}), 1);
  EXPECT_EQ(verdict_on(problem, {{1, 12, 20, 99}}).strength.outputs, 3);
}

TEST(GroupedMatmul, CountsMaskTheRowsOfEachGroup) {
  Problem problem = three_experts({3, 2, 1}, {1, 3, kNan, kNan, 5, kNan}, {3, 2, 1});
  add_values(problem, "counts", kI32, {3}, {2, 0, 1});
  EXPECT_EQ(wrong_among(problem, {1, 3, 7, 7, 20, kNan}), 0);
  EXPECT_EQ(wrong_among(problem, {1, 3, 7, 7, kNan, kNan}), 1);
}

TEST(GroupedMatmul, RoutingWeighsAndAddsEachTokensExperts) {
  Problem problem = three_experts({2, 1}, {1, 3}, {2, 1});
  add_values(problem, "experts", kI32, {2, 2}, {2, 0, -1, 1});
  add_values(problem, "routing_weights", kF32, {2, 2}, {0.5, 0.25, 8, 0.75});
  EXPECT_EQ(wrong_among(problem, {2.25, 4.5}), 0);
  EXPECT_EQ(wrong_among(problem, {2.265625, 4.46875}), 2);
}

TEST(GroupedMatmul, AnEmptyStretchOfKGivesZero) {
  Problem problem{.op = "grouped-matmul"};
  add_values(problem, "a", kBf16, {1, 3}, {1, 2, 3});
  add_values(problem, "b", kBf16, {1, 3}, {1, 10, 100});
  add_values(problem, "k_offsets", kI32, {3}, {2, 2, 3});
  problem.add_out({&kF32}, {3, 1, 1});
  EXPECT_EQ(wrong_among(problem, {21, 0, 300}), 0);
  EXPECT_EQ(wrong_among(problem, {21, 21, 300}), 1);
}

TEST(IntegerMatmul, IsExactBeyondF32) {
  constexpr int64_t kDepth = 1041;
  Problem problem{.op = "matmul", .attributes = {{"block_a", "1x1041"}}};
  add_values(problem, "a", kU8, {1, kDepth}, Numbers(kDepth, 255));
  add_values(problem, "b", kI8, {1, kDepth}, Numbers(kDepth, -127));
  add_values(problem, "zero_a", kU8, {1, 1}, {2});
  problem.add_out({&kI32}, {1, 1});
  EXPECT_EQ(wrong_among(problem, {-33448371}), 0);
  EXPECT_EQ(wrong_among(problem, {-33448372}), 1);
  EXPECT_EQ(verdict_on(problem, {{0}}).findings.at({Symptom::wrong_value}), 1) << "no subnormal was flushed";
}

TEST(IntegerMatmul, WeightsLoseTheirZeroPointAndGainTheirOffset) {
  Problem problem{.op = "matmul", .attributes = {{"block_b", "1x2"}}};
  add_values(problem, "a", kF16, {1, 4}, {1, 2, 3, 4});
  add_values(problem, "b", kU4, {1, 4}, {0, 15, 7, 9});
  add_values(problem, "scale_b", kF16, {1, 2}, {0.5, 2});
  add_values(problem, "zero_b", kU4, {1, 2}, {3, 8});
  add_values(problem, "offset_b", kF16, {1, 2}, {0, 0.25});
  problem.add_out({&kF16}, {1, 1});
  EXPECT_EQ(wrong_among(problem, {14.25}), 0);
  EXPECT_EQ(wrong_among(problem, {14.2578125}), 1);
}

TEST(IntegerQuantize, FollowsTheDeclaredRoundingAndRange) {
  Problem problem{.op = "quantize", .attributes = {{"block", "1x4"}, {"scale_rule", "given"}}};
  add_values(problem, "x", kF32, {1, 4}, {1.25, -1.375, 500, -500});
  add_values(problem, "scale", kF32, {1, 1}, {0.5});
  problem.add_out({&kI8, Rounding::nearest_even, Overflow::saturate}, {1, 4});
  EXPECT_EQ(wrong_among(problem, {2, -3, 127, -128}), 0);
  EXPECT_EQ(wrong_among(problem, {2, -3, 127, -127}), 0);
  EXPECT_EQ(wrong_among(problem, {2, -3, 127, -127}, {{"integer_range", "full"}}), 1);
  EXPECT_EQ(wrong_among(problem, {3, -2, 126, -126}), 4);
  EXPECT_EQ(wrong_among(problem, {3, -3, 127, -128}, {{"integer_rounding", "nearest-away"}}), 0);
}

// Three keys on the pages 2 and 0, whose values are 1, 2 and 6. Each logit is `logit`.
Problem three_keys(double logit = 0) {
  Problem problem{.op = "paged-attention"};
  add_values(problem, "q", kBf16, {1, 1, 1}, {logit});
  add_values(problem, "k_cache", kE4m3, {3, 2, 1, 1}, {1, kNan, kNan, kNan, 1, 1});
  add_values(problem, "v_cache", kE4m3, {3, 2, 1, 1}, {6, kNan, kNan, kNan, 1, 2});
  add_values(problem, "page_table", kI32, {1, 3}, {2, 0, 1});
  add_values(problem, "lengths", kI32, {1}, {3});
  add_values(problem, "alpha", kF32, {1}, {1});
  problem.add_out({&kBf16}, {1, 1, 1});
  return problem;
}

void expect_only(const Problem& problem, double due) {
  EXPECT_EQ(wrong_among(problem, {due}), 0) << due;
  for (const double other : {due * 1.03, due * 0.97, kNan})
    EXPECT_EQ(wrong_among(problem, {other}), 1) << other;
}

TEST(PagedAttention, SeesItsPagesWindowAndSink) {
  expect_only(three_keys(), 3);
  Problem windowed = three_keys();
  add_values(windowed, "window", kI32, {1}, {2});
  expect_only(windowed, 4);
  Problem sunk = three_keys();
  add_values(sunk, "sinks", kF32, {1}, {0});
  expect_only(sunk, 2.25);
}

TEST(PagedAttention, EachSlotMayHaveItsScaleAndOffset) {
  Problem problem = three_keys();
  add_values(problem, "slot_scale_v", kF32, {3, 2, 1, 1}, {0.5, kNan, kNan, kNan, 10, 1});
  expect_only(problem, 5);
  add_values(problem, "slot_offset_v", kF32, {3, 2, 1, 1}, {3, 0, 0, 0, 0, 0});
  expect_only(problem, 6);
}

TEST(PagedAttention, LogSumExpShowsTheCapAndTheDeclaredBase) {
  Problem problem = three_keys(8);
  add_values(problem, "softcap", kF32, {1}, {4});
  problem.add_output("lse", kF32, {1, 1});
  const double due = std::log(3) + (4 * std::tanh(2));
  EXPECT_FALSE(verdict_on(problem, {{3}, {due}}).failed());
  EXPECT_TRUE(verdict_on(problem, {{3}, {due + 0.02}}).failed());
  EXPECT_TRUE(verdict_on(problem, {{3}, {due * std::numbers::log2e}}).failed());
  EXPECT_FALSE(verdict_on(problem, {{3}, {due * std::numbers::log2e}}, {{"lse", "base-2"}}).failed());
}

Problem fused(const std::string& op, const Numbers& x, int64_t columns) {
  Problem problem{.op = op, .attributes = {{"block", "1x2"}, {"scale_rule", "given"}}};
  add_values(problem, "x", kBf16, {1, std::ssize(x)}, x);
  add_values(problem, "scale", kF32, {1, 1}, {1.0 / 64});
  problem.add_out({&kI8, Rounding::nearest_even, Overflow::saturate}, {1, columns});
  return problem;
}

TEST(FusedQuantize, NormalizesTheSumWithItsResidual) {
  Problem problem = fused("rmsnorm-quantize", {1, 3}, 2);
  add_values(problem, "residual", kBf16, {1, 2}, {0, 4});
  add_values(problem, "weight", kBf16, {2}, {3, 1});
  add_values(problem, "epsilon", kF32, {1}, {11});
  problem.add_output("residual_out", kBf16, {1, 2});
  // The root of 25 + 11 is 6.
  EXPECT_EQ(verdict_on(problem, {{32, 75}, {1, 7}}, {{"fused_roundings", "none"}}).wrong, 0);
  EXPECT_EQ(verdict_on(problem, {{33, 76}, {1, 3}}).wrong, 3);
}

TEST(FusedQuantize, TheFirstHalfIsTheGate) {
  const Problem problem = fused("silu-mul-quantize", {1, -2, 2, 4}, 2);
  EXPECT_EQ(wrong_among(problem, {94, -61}), 0);
  EXPECT_EQ(wrong_among(problem, {113, -128}), 2);
}

}  // namespace
}  // namespace fpconform
