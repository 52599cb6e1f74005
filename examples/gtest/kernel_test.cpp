#include <fpconform/gtest.h>

#include "../my_kernel.h"

namespace {

using fpconform::gtest::Array;
using fpconform::gtest::ConformsTo;

void run(const fpconform::backend::Call& call) {
  const auto bytes = [&](const char* name) { return call.tensor(name).data<const uint8_t>(); };
  const auto out = call.tensor("out");
  mx_matmul(bytes("a"), bytes("b"), bytes("scale_a"), bytes("scale_b"), out.data<float>(), out.rows(),
            out.columns(), call.tensor("a").columns());
}

// Each case becomes a test.
FPCONFORM_TEST_SUITE(MxMatmul, {.cases = {"matmul/e4m3-e4m3-f32/mx32"}, .k = 32}, run);

// Or bring your own inputs.
TEST(OwnInputs, AScaleOfFour) {
  const std::vector<uint8_t> ones(32, 0x38);
  const uint8_t four = 129;
  float out = 0;
  mx_matmul(ones.data(), ones.data(), &four, &four, &out, 1, 1, 32);
  const Array operand{"e4m3", {1, 32}, ones.data()};
  const Array scale{"e8m0", {1, 1}, &four};
  EXPECT_THAT((Array{"f32", {1, 1}, &out}),
              ConformsTo({{"a", operand}, {"b", operand}, {"scale_a", scale}, {"scale_b", scale}}));
}

}  // namespace
