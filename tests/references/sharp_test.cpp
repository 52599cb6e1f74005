// What the sharp tests catch, and what they say.

#include <fmt/format.h>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "references/matmul/matmul.h"
#include "references/numerics/rounding.h"
#include "tests/sharp_support.h"

namespace fpconform {
namespace {

using testing::Contains;
using testing::HasSubstr;

template <class Factor>
std::vector<double> times(std::vector<double> values, Factor factor) {
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] *= factor(i / kWidth, i % kWidth);
  return values;
}

Problem without_terms(Problem problem, int64_t first, int64_t count) {
  Tensor& a = problem.inputs.front();
  for (int64_t i = 0; i < a.spec().rows() * count; ++i)
    a.set_code((i / count * a.spec().columns()) + first + (i % count), 0);
  return problem;
}

class SharpOnEachUnit : public testing::TestWithParam<const char*> {};

TEST_P(SharpOnEachUnit, PassesTheRightOutputAndFailsSevenSmallMistakes) {
  const Declaration declaration = declared({{"accumulator", GetParam()}});
  const Problem problem = row_scaled(DataKind::normal, 3072);
  const auto judged = [&](const std::vector<double>& values, Rounding rounding = Rounding::nearest_even) {
    return judge(problem, rounded_outputs(problem, values, rounding), declaration);
  };
  const std::vector<double> right = sums_of(problem, declaration);
  const Verdict verdict = judged(right);
  EXPECT_EQ(status_of(verdict), Status::pass);
  // What it claims to catch, it catches.
  EXPECT_LT(verdict.strength.caught_error(), 0.005);
  EXPECT_TRUE(judged(all_times(sums_of(problem), 1 + verdict.strength.caught_above)).failed());
  EXPECT_TRUE(judged(all_times(sums_of(problem), 1 - verdict.strength.caught_below)).failed());

  EXPECT_TRUE(judged(all_times(right, 1.005)).failed());
  EXPECT_TRUE(judged(times(right, [](int64_t i, int64_t j) {
                return i / 16 == 2 && j / 16 == 3 ? 1.05 : 1;
              })).failed());
  EXPECT_TRUE(judged(times(right, [](int64_t i, int64_t) { return i == 37 ? 1.03 : 1; })).failed());
  EXPECT_TRUE(judged(sums_of(without_terms(problem, 1024, 128), declaration)).failed());
  EXPECT_TRUE(judged(sums_of(without_terms(problem, 1024, 32), declaration)).failed());
  EXPECT_TRUE(judged(right, Rounding::toward_zero).failed());
  EXPECT_TRUE(judged(all_times(right, 0)).failed());
}

INSTANTIATE_TEST_SUITE_P(Units, SharpOnEachUnit, testing::Values("fp32", "hopper-fp8:128", "hopper-fp8"));

TEST(Sharp, SaysWhereTheFaultIsAndByHowMuch) {
  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  const Problem problem = row_scaled(DataKind::normal, 2048);
  const std::vector<double> right = sums_of(problem, fast);
  const auto text_for = [&](auto factor) {
    const Verdict verdict = judge(problem, rounded_outputs(problem, times(right, factor)), fast);
    EXPECT_TRUE(verdict.rests_on_sharp_tests());
    return join(verdict.where, "; ") + "\n" + join(verdict.notes, "\n");
  };
  EXPECT_THAT(text_for([](int64_t i, int64_t) { return i == 37 ? 1.03 : 1; }),
              AllOf(HasSubstr("row 37; out columns 0-95"), HasSubstr("this row is 3% too large"),
                    HasSubstr("not on the proven bound"), HasSubstr("times the limit")));
  EXPECT_THAT(text_for([](int64_t, int64_t j) { return j == 5 ? 0.97 : 1; }),
              HasSubstr("this column is 3% too small"));
  EXPECT_THAT(text_for([](int64_t i, int64_t j) { return i / 16 == 2 && j / 16 == 3 ? 1.05 : 1; }),
              HasSubstr("rows 32-47; out columns 48-63"));
  EXPECT_THAT(text_for([](int64_t i, int64_t j) { return i == 9 && j == 11 ? -1 : 1; }),
              HasSubstr("row 9; out column 11"));
}

TEST(Sharp, ARowThatIsHardForTheUnitIsExcusedOnlyWhereItIs) {
  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  Problem problem = row_scaled(DataKind::normal, 4096, 300, kWidth);
  // One row and one column agree in every sign, so their sum grows and loses its small terms.
  for (const char* name : {"a", "b"}) {
    Tensor& operand =
        *std::ranges::find_if(problem.inputs, [&](const Tensor& each) { return each.spec().name == name; });
    for (int64_t k = 7 * int64_t{4096}; k < 8 * int64_t{4096}; ++k)
      operand.set_code(k, operand.code(k) & 0x7F);
  }
  const std::vector<double> right = sums_of(problem, fast);
  const double loss = right[(7 * kWidth) + 7] / sums_of(problem)[(7 * kWidth) + 7];
  ASSERT_LT(loss, 0.95);
  EXPECT_FALSE(judge(problem, rounded_outputs(problem, right), fast).failed());
  const auto elsewhere = times(right, [&](int64_t i, int64_t) { return i == 8 ? loss : 1; });
  EXPECT_TRUE(judge(problem, rounded_outputs(problem, elsewhere), fast).failed());
}

TEST(Sharp, ARowThatFailsAloneFailsAmongHarderOnes) {
  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  Problem problem = row_scaled(DataKind::positive, 4096, 192, kWidth);
  Random random(1, "signs", 0);
  for (int64_t k = 0; k < 4096; ++k) {
    Tensor& a = problem.input("a");
    a.set_code((77 * int64_t{4096}) + k, a.code(k) | (random.coin() ? 0x80 : 0));
  }
  const std::vector<double> right = sums_of(problem, fast);
  ASSERT_LT(right[0], 0.97 * sums_of(problem)[0]);
  EXPECT_FALSE(judge(problem, rounded_outputs(problem, right), fast).failed());
  const auto wrong = times(right, [](int64_t i, int64_t) { return i == 77 ? 1.02 : 1; });
  EXPECT_THAT(judge(problem, rounded_outputs(problem, wrong), fast).where, Contains(HasSubstr("row 77")));
}

TEST(Sharp, IsWeakIfAnOutputThatIsFarOffGetsNoReplay) {
  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  // Where the signs agree, a sum of this length loses much of its value. The first sample misses those
  // outputs.
  constexpr int64_t kDepth = 32768;
  const auto judged = [&](int64_t hard_columns) {
    Problem problem = row_scaled(DataKind::normal, kDepth, 40, 40);
    for (const auto& [name, rows] : {std::pair{"a", int64_t{1}}, {"b", hard_columns}}) {
      Tensor& operand = problem.input(name);
      for (int64_t k = kDepth; k < (1 + rows) * kDepth; ++k) operand.set_code(k, operand.code(k) & 0x7F);
    }
    return judge(problem, rounded_outputs(problem, sums_of(problem, fast)), fast);
  };
  EXPECT_EQ(judged(8).why_weak, "");
  const Verdict many = judged(24);
  EXPECT_FALSE(many.failed());
  EXPECT_THAT(many.why_weak, HasSubstr("far off"));
}

// Each of 96 tokens goes to two of four experts, whose sums stay in Hopper's unit.
class SharpOnExperts : public testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kTokens = 96;
  static constexpr int64_t kDepth = 2048;

  SharpOnExperts() {
    Random random(1, "experts", 0);
    const int64_t rows = is_summed() ? 2 * kTokens : kTokens;
    Problem all{.op = "matmul"};
    add_quantized(all, "a", kE4m3, draw_data(DataKind::normal, rows, kDepth, true, random), rows, {1, 0});
    add_quantized(all, "b", kE4m3, draw_data(DataKind::normal, 4 * kWidth, kDepth, false, random), 4 * kWidth,
                  {1, 0});
    all.add_out({&kF32}, {rows, 4 * kWidth});
    const std::vector<double> sums = sums_of(all, fast);
    const Shape of_a = is_summed() ? Shape{kTokens, 2, kDepth} : Shape{kTokens, kDepth};
    std::ranges::copy(all.input("a").bytes(), problem.add_input("a", kE4m3, of_a).bytes().begin());
    std::ranges::copy(all.input("b").bytes(),
                      problem.add_input("b", kE4m3, {4, kWidth, kDepth}).bytes().begin());
    problem.add_out({&kBf16}, is_summed() ? Shape{kTokens, kWidth} : Shape{kTokens, 2, kWidth});
    Tensor& experts = problem.add_input("experts", kI32, {kTokens, 2});
    Tensor& weights = problem.add_input("routing_weights", kF32, {kTokens, 2});
    right.resize(static_cast<size_t>(problem.outputs.front().size()));
    for (int64_t slot = 0; slot < 2 * kTokens; ++slot) {
      const int64_t expert = (2 * random.below(2)) + (slot % 2);
      experts.set_code(slot, static_cast<Code>(expert));
      store(weights, slot, 0.1 + random.uniform());
      const double* const row = &sums[(((is_summed() ? slot : slot / 2) * 4) + expert) * kWidth];
      for (int64_t j = 0; j < kWidth; ++j) {
        right[((is_summed() ? slot / 2 : slot) * kWidth) + j] +=
            round_to(round_to(row[j], kBf16) * round_to(weights.value(slot), kBf16), kBf16);
      }
    }
  }

  static bool is_summed() { return GetParam(); }
  Verdict judged(const std::vector<double>& values) const {
    return judge(problem, rounded_outputs(problem, values), fast);
  }

  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  Problem problem{.op = "grouped-matmul"};
  std::vector<double> right;
};

TEST_P(SharpOnExperts, PassesRowsThatAreRoundedAtEachStepAndFailsSmallMistakes) {
  const Verdict verdict = judged(right);
  EXPECT_EQ(status_of(verdict), Status::pass);
  EXPECT_LT(verdict.strength.caught_error(), 0.015);
  for (const double factor : {0.0, 0.98, 1.02})
    EXPECT_TRUE(judged(all_times(right, factor)).rests_on_sharp_tests()) << factor;
  const Verdict one_row = judged(times(right, [](int64_t i, int64_t) { return i == 77 ? 1.03 : 1; }));
  ASSERT_THAT(one_row.where, Contains(HasSubstr("row 77")));
  EXPECT_THAT(one_row.mismatches.at(0).got.name, testing::StartsWith(is_summed() ? "out[77," : "out[38,1,"));
}

INSTANTIATE_TEST_SUITE_P(RoutedAndSummed, SharpOnExperts, testing::Bool());

TEST(Sharp, FindsOneWrongItemOfABatchAndOneTileOfALargeMatrix) {
  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  Problem problem = row_scaled(DataKind::normal, 512, 1200, 3 * kWidth);
  for (Tensor& input : problem.inputs) {
    Tensor batched(
        {input.spec().name, &input.format(), {2, input.spec().rows() / 2, input.spec().columns()}});
    std::ranges::copy(input.bytes(), batched.bytes().begin());
    input = std::move(batched);
  }
  problem.outputs.front().shape = {2, 600, 144};
  std::vector<double> values = sums_of(problem, fast);
  EXPECT_FALSE(judge(problem, rounded_outputs(problem, values), fast).failed());
  for (int64_t i = 0; i < 256; ++i) values[((600 + 560 + (i / 16)) * 144) + 128 + (i % 16)] *= 1.01;
  EXPECT_THAT(judge(problem, rounded_outputs(problem, values), fast).where,
              testing::ElementsAre("out batch item 1", "out rows 560-575; out columns 128-143"));
}

TEST(Sharp, HoldsFourBitWeightsToOneWayOfRoundingThem) {
  Random random(1, "weights", 0);
  Problem problem{.op = "matmul", .attributes = {{"block_b", "1x64"}}};
  add_quantized(problem, "a", kBf16, draw_data(DataKind::normal, 2, 4096, true, random), 2, {1, 0});
  Tensor& b = problem.add_input("b", kNf4, {kWidth, 4096});
  for (int64_t i = 0; i < b.size(); ++i) b.set_code(i, static_cast<Code>(random.below(16)));
  Tensor& scales = problem.add_input("scale_b", kF32, {kWidth, 64});
  for (int64_t i = 0; i < scales.size(); ++i) store(scales, i, 1 + random.uniform());
  problem.add_out({&kBf16}, {2, kWidth});
  const auto judged = [&](double factor, const char* sums) {
    return judge(problem, rounded_outputs(problem, all_times(sums_of(problem), factor)),
                 declared({{"sums", sums}}));
  };
  EXPECT_FALSE(judged(1, "bounded").failed());
  EXPECT_FALSE(judged(1.001, "worst-case").failed());
  EXPECT_TRUE(judged(1.001, "bounded").failed());
}

TEST(Sharp, CatchesThreePercentInAnAttentionWithFp8Probabilities) {
  Random random(1, "attention", 0);
  Problem problem{.op = "attention", .attributes = {{"causal", "top-left"}}};
  for (const char* name : {"q", "k", "v"})
    add_quantized(problem, name, kE4m3, draw_data(DataKind::normal, 128, kWidth, true, random), 128, {1, 0});
  store(problem.add_input("alpha", kF32, {1}), 0, 0.1);
  problem.add_out({&kBf16}, {128, kWidth});
  const std::vector<double> right = sums_of(problem);
  const auto judged = [&](const std::vector<double>& values, const char* sums) {
    return judge(problem, rounded_outputs(problem, values),
                 declared({{"like", "flash-attention-3"}, {"sums", sums}}));
  };
  EXPECT_EQ(status_of(judged(right, "bounded")), Status::pass);
  EXPECT_LT(judged(right, "bounded").strength.caught_error(), 0.03);
  EXPECT_FALSE(judged(all_times(right, 1.03), "worst-case").failed());
  EXPECT_TRUE(judged(all_times(right, 1.03), "bounded").failed());
}

TEST(Sharp, AnOutputThatOverflowsForNoReasonFails) {
  Random random(1, "overflow", 0);
  Problem problem{.op = "matmul"};
  for (const char* name : {"a", "b"})
    add_quantized(problem, name, kE4m3, draw_data(DataKind::normal, 8, 8192, true, random), 8, {1, 0});
  problem.add_out({&kE4m3}, {8, 8});
  const Declaration fast = declared({{"accumulator", "hopper-fp8"}});
  std::vector<double> values = sums_of(problem, fast);
  EXPECT_FALSE(judge(problem, rounded_outputs(problem, values), fast).failed());
  for (const double wrong : {448.0, kNan}) {
    values[9] = wrong;
    EXPECT_TRUE(judge(problem, rounded_outputs(problem, values), fast).rests_on_sharp_tests()) << wrong;
  }
}

TEST(Sharp, OutputsThatMayUnderflowAddNoStrength) {
  Random random(1, "underflow", 0);
  Problem problem{.op = "matmul", .attributes = {{"block_a", "1x256"}}};
  for (const char* name : {"a", "b"})
    add_quantized(problem, name, kE4m3, draw_data(DataKind::normal, 16, 256, true, random), 16, {1, 0});
  Tensor& scales = problem.add_input("scale_a", kF32, {16, 1});
  for (int64_t row = 0; row < 16; ++row) store(scales, row, row < 2 ? 1 : 1e-8);
  problem.add_out({&kF32}, {16, 16});
  EXPECT_EQ(status_of(judge(problem, rounded_outputs(problem, sums_of(problem)),
                            declared({{"accumulator", "fp16"}}))),
            Status::weak);
}

TEST(Sharp, SplitsMayBeAddedOntoCBeforeABiasTakesItBack) {
  Problem problem = row_scaled(DataKind::normal, 64, 1, 16);
  std::vector<double> values(16, 256);
  for (int64_t split = 0; split < 16; ++split) {
    const std::vector<double> part =
        sums_of(without_terms(without_terms(problem, 0, 4 * split), (4 * split) + 4, 60 - (4 * split)));
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = round_to(values[i] + round_to(part[i], kBf16), kBf16);
  }
  for (double& value : values) value -= 256;
  add_values(problem, "c", kBf16, {1, 16}, std::vector<double>(16, 256));
  add_values(problem, "bias", kBf16, {16}, std::vector<double>(16, -256));
  EXPECT_FALSE(
      judge(problem, rounded_outputs(problem, values), declared({{"like", "splits-in-bf16"}})).failed());
}

TEST(Sharp, AnExponentialMayFlushItsSubnormals) {
  Problem problem{.op = "attention", .attributes = {{"causal", "none"}}};
  add_values(problem, "q", kE4m3, {1, 1}, {1});
  add_values(problem, "k", kE4m3, {2, 1}, {88, 0});
  add_values(problem, "v", kE4m3, {2, 1}, {0, 4});
  problem.add_out({&kBf16}, {1, 1});
  EXPECT_FALSE(judge(problem, rounded_outputs(problem, {0}), {}).failed());
}

}  // namespace
}  // namespace fpconform
