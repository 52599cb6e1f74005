// Tests a fused kernel that is none of fpconform's operations, by a reference that is a plain loop.

#include <fpconform/gtest.h>

#include <bit>
#include <random>

namespace {

using fpconform::generic::Real;
using fpconform::gtest::Array;
using fpconform::gtest::ConformsToReference;

using Bf16s = std::vector<uint16_t>;

constexpr int64_t kRows = 8;
constexpr int64_t kHalf = 132;
constexpr int64_t kWidth = 2 * kHalf;
constexpr float kEpsilon = 1e-6F;

float widen(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16); }

uint16_t narrow(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// Stands for a kernel that you already have: a residual add, an RMS norm and SwiGLU, for one row.
void fused_row(const uint16_t* x, const uint16_t* residual, const uint16_t* weight, uint16_t* sum,
               uint16_t* out) {
  std::array<float, 16> lanes{};
  for (int64_t k = 0; k < kWidth; ++k) {
    sum[k] = narrow(widen(x[k]) + widen(residual[k]));
#ifdef PLANT_BUG
    if (k >= kWidth / 16 * 16) continue;
#endif
    lanes[k % 16] += widen(sum[k]) * widen(sum[k]);
  }
  float squares = 0;
  for (const float lane : lanes) squares += lane;
  const float norm = std::sqrt((squares / kWidth) + kEpsilon);
  for (int64_t k = 0; k < kHalf; ++k) {
    const float gate = widen(sum[k]) * widen(weight[k]) / norm;
    const float up = widen(sum[kHalf + k]) * widen(weight[kHalf + k]) / norm;
    out[k] = narrow(gate * up / (1 + std::exp(-gate)));
  }
}

// The definition has no tolerance. It only says where a kernel may round to 16 bits on the way.
template <class Number>
auto reference(const Bf16s& x, const Bf16s& residual, const Bf16s& weight) {
  using namespace fpconform::generic;
  std::vector<Number> sum;
  std::vector<Number> out;
  for (int64_t first = 0; first < std::ssize(x); first += kWidth) {
    Number squares = 0;
    for (int64_t i = first; i < first + kWidth; ++i) {
      sum.push_back(may_round(Number(widen(x[i])) + widen(residual[i]), "bf16"));
      squares += sum[i] * sum[i];
    }
    const Number scale = rsqrt((squares / kWidth) + kEpsilon);
    const auto normed = [&](int64_t k) { return sum[first + k] * scale * widen(weight[k]); };
    for (int64_t k = 0; k < kHalf; ++k) out.push_back(normed(k) * sigmoid(normed(k)) * normed(kHalf + k));
  }
  return std::pair(sum, out);
}

TEST(AddNormSwiglu, ConformsToItsDefinition) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const auto draw = [&](int64_t count) {
    Bf16s values(count);
    for (uint16_t& value : values) value = narrow(std::normal_distribution<float>()(random));
    return values;
  };
  const Bf16s x = draw(kRows * kWidth);
  const Bf16s residual = draw(kRows * kWidth);
  const Bf16s weight = draw(kWidth);
  Bf16s sum(kRows * kWidth);
  Bf16s out(kRows * kHalf);
  for (int64_t i = 0; i < kRows; ++i)
    fused_row(&x[i * kWidth], &residual[i * kWidth], weight.data(), &sum[i * kWidth], &out[i * kHalf]);

  const std::vector<Array> outputs{{"bf16", {kRows, kWidth}, sum.data()},
                                   {"bf16", {kRows, kHalf}, out.data()}};
  EXPECT_THAT(outputs, ConformsToReference([&] { return reference<Real>(x, residual, weight); }));
}

}  // namespace
