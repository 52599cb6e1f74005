// A symptom that names a rule is shown only if that rule gives every wrong output.

#include "operations/operation.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform {
namespace {

// Every element of a is 255, and every element of b is 127, so each pair of products is 64,770.
Verdict verdict_on_sums(int64_t depth, const std::vector<double>& sums) {
  Problem problem{.op = "matmul"};
  std::ranges::fill(problem.add_input("a", kU8, {1, depth}).bytes(), std::byte{255});
  std::ranges::fill(problem.add_input("b", kI8, {std::ssize(sums), depth}).bytes(), std::byte{127});
  problem.add_out({&kI32, Rounding::nearest_even, Overflow::saturate}, {1, std::ssize(sums)});
  Tensor out(problem.outputs.front());
  for (int64_t i = 0; i < out.size(); ++i) out.set_code(i, nearest_code(sums[i], kI32));
  return judge(problem, {{out}}, {});
}

TEST(IntegerSymptoms, SaturatedPairsMustGiveEveryWrongSum) {
  // The fifth product has no partner.
  std::vector<double> sums(40, (2 * 32767) + 32385);
  EXPECT_TRUE(verdict_on_sums(5, sums).shows(Symptom::saturated_pairs));
  // If K is taken as two blocks of 3, the third product and the sixth have none.
  EXPECT_TRUE(verdict_on_sums(6, {2 * (32767 + 32385)}).shows(Symptom::saturated_pairs));
  sums.back() = 5 * 32385;
  EXPECT_TRUE(verdict_on_sums(5, sums).shows(Symptom::saturated_pairs));
  sums.back() = sums.front() + 1;
  const Verdict mixed = verdict_on_sums(5, sums);
  EXPECT_EQ(mixed.wrong, 40);
  EXPECT_FALSE(mixed.shows(Symptom::saturated_pairs));
}

TEST(IntegerSymptoms, RoundingThroughF32MustGiveEveryWrongSum) {
  // The sum is 33,194,625, which lies between two values of f32.
  std::vector<double> sums(40, 33'194'624);
  EXPECT_TRUE(verdict_on_sums(1025, sums).shows(Symptom::rounded_through_f32));
  sums.back() = 33'194'626;
  const Verdict mixed = verdict_on_sums(1025, sums);
  EXPECT_EQ(mixed.wrong, 40);
  EXPECT_FALSE(mixed.shows(Symptom::rounded_through_f32));
}

}  // namespace
}  // namespace fpconform
