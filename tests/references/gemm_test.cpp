#include "references/numerics/gemm.h"

#include <hwy/targets.h>

#include "cases/random.h"
#include "tests/support.h"

namespace fpconform {
namespace {

// Small integers, whose sums are exact in any order.
void expect_plain_sums(int64_t m, int64_t n, int64_t k) {
  Random random(1, "", 0);
  const auto drawn = [&](int64_t count) {
    std::vector<double> values(static_cast<size_t>(count));
    for (double& value : values) value = static_cast<double>(random.between(-9, 9));
    return values;
  };
  const std::vector a = drawn(m * (k + 1));
  const std::vector b = drawn(n * (k + 3));
  std::vector sums = drawn(m * n);
  std::vector due = sums;
  for (int64_t i = 0; i < m * n * k; ++i)
    due[i / k] += a[(i / k / n * (k + 1)) + (i % k)] * b[(i / k % n * (k + 3)) + (i % k)];
  add_product({a.data(), m, k + 1}, {b.data(), n, k + 3}, k, sums.data());
  EXPECT_EQ(sums, due) << m << "x" << n << "x" << k;
}

TEST(Gemm, AddsThePlainSumsOnEveryInstructionSet) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const auto& [m, n, k] :
         {std::array<int64_t, 3>{1, 1, 1}, {6, 32, 256}, {7, 131, 257}, {13, 5, 600}, {2, 290, 3}}) {
      expect_plain_sums(m, n, k);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Gemm, SumsEachGroupApartOnEveryInstructionSet) {
  std::vector<double> a(23, 1);
  std::vector<double> b(23, 2);
  a[5] = -7;
  a[9] = 3;
  a[14] = 9;
  b[10] = std::numeric_limits<double>::quiet_NaN();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const std::vector<GroupSums> groups = sum_groups(a.data(), b.data(), 23, 10);
    ASSERT_EQ(groups.size(), 3U);
    EXPECT_EQ(std::tuple(groups[0].sum, groups[0].weight, groups[0].largest), std::tuple(8.0, 36.0, 14.0));
    EXPECT_TRUE(std::isnan(groups[1].sum));
    EXPECT_EQ(groups[1].largest, 18);
    EXPECT_EQ(std::tuple(groups[2].sum, groups[2].weight, groups[2].largest), std::tuple(6.0, 6.0, 2.0));
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace fpconform
