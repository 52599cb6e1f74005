// Tests a fused kernel that is none of fpconform's operations, by a reference that is a plain loop.

#include <fpconform/gtest.h>

#include <bit>
#include <random>

namespace {

using namespace fpconform::generic;
using fpconform::gtest::Array;
using fpconform::gtest::Check;
using fpconform::gtest::ConformsToReference;

constexpr float kEpsilon = 1e-6F;

float widen(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16); }

uint16_t narrow(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// Stands for a kernel that you already have: a residual add, an RMS norm and SwiGLU, for one row.
void fused_row(const uint16_t* x, const uint16_t* weight, int64_t width, uint16_t* residual, uint16_t* out) {
  std::array<float, 16> lanes{};
  for (int64_t k = 0; k < width; ++k) {
    residual[k] = narrow(widen(x[k]) + widen(residual[k]));
#ifdef PLANT_BUG
    if (k >= width / 16 * 16) continue;
#endif
    lanes[k % 16] += widen(residual[k]) * widen(residual[k]);
  }
  float squares = 0;
  for (const float lane : lanes) squares += lane;
  const float norm = std::sqrt((squares / static_cast<float>(width)) + kEpsilon);
  for (int64_t k = 0, half = width / 2; k < half; ++k) {
    const float gate = widen(residual[k]) * widen(weight[k]) / norm;
    const float up = widen(residual[half + k]) * widen(weight[half + k]) / norm;
    out[k] = narrow(gate / (1 + std::exp(-gate)) * up);
  }
}

// The definition has no tolerance. It only says where a kernel may round to 16 bits on the way.
template <class Number, class Values>
auto reference(const Values& x, const Values& residual, const Values& weight, int64_t rows, int64_t width) {
  std::vector<Number> sum;
  std::vector<Number> out;
  for (int64_t first = 0; first < rows * width; first += width) {
    Number squares = 0;
    for (int64_t i = first; i < first + width; ++i) {
      sum.push_back(may_round(Number(x[i]) + residual[i], "bf16"));
      squares += sum[i] * sum[i];
    }
    const Number scale = rsqrt((squares / width) + kEpsilon);
    const auto normed = [&](int64_t k) { return sum[first + k] * scale * weight[k]; };
    for (int64_t k = 0; k < width / 2; ++k) {
      const Number gate = normed(k);
      out.push_back(gate * sigmoid(gate) * normed((width / 2) + k));
    }
  }
  return std::pair(sum, out);
}

TEST(AddNormSwiglu, ConformsOnItsOwnInputs) {
  constexpr int64_t kWidth = 264;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const auto draw = [&] {
    std::vector<uint16_t> codes(kWidth);
    for (uint16_t& code : codes) code = narrow(std::normal_distribution<float>()(random));
    return codes;
  };
  const auto values_of = [](const std::vector<uint16_t>& codes) {
    std::vector<float> values(codes.size());
    std::ranges::transform(codes, values.begin(), widen);
    return values;
  };
  const std::vector<uint16_t> x = draw();
  const std::vector<uint16_t> residual = draw();
  const std::vector<uint16_t> weight = draw();
  std::vector<uint16_t> sum = residual;
  std::vector<uint16_t> out(kWidth / 2);
  fused_row(x.data(), weight.data(), kWidth, sum.data(), out.data());

  const std::vector<Array> outputs{{"bf16", {kWidth}, sum.data()}, {"bf16", {kWidth / 2}, out.data()}};
  EXPECT_THAT(outputs, ConformsToReference([&] {
                return reference<Real>(values_of(x), values_of(residual), values_of(weight), 1, kWidth);
              }));
}

// The defaults give an example. fpconform varies its sizes and its values.
void draw_inputs(Draw& draw) {
  const int64_t rows = draw.axis("rows", 4);
  const int64_t width = draw.axis("width", 128, 2);
  draw.normal_input("x", "bf16", {rows, width});
  draw.normal_input("residual", "bf16", {rows, width});
  draw.normal_input("weight", "bf16", {width});
  draw.output("sum", "bf16", {rows, width}, {.overwrites = "residual"});
  draw.output("out", "bf16", {rows, width / 2});
}

void kernel(const fpconform::backend::Call& call) {
  const auto data = [&](const char* name) { return call.tensor(name).data<uint16_t>(); };
  const int64_t width = call.tensor("x").columns();
  for (int64_t row = 0; row < call.tensor("x").rows(); ++row) {
    fused_row(data("x") + (row * width), data("weight"), width, data("sum") + (row * width),
              data("out") + (row * width / 2));
  }
}

TEST(AddNormSwiglu, ConformsOnGeneratedInputs) {
  const auto on_inputs = [](const Inputs& in) {
    return reference<Real>(in["x"], in["residual"], in["weight"], in.axis("rows"), in.axis("width"));
  };
  EXPECT_TRUE(Check(kernel, on_inputs, draw_inputs));
}

}  // namespace
