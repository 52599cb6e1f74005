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

}  // namespace
}  // namespace fpconform
