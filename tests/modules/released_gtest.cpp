// Compiled against a release's headers for GoogleTest and layouts, and linked to today's library.

#include "fpconform/gtest.h"
#include "fpconform/layouts.h"

namespace {

using fpconform::gtest::ConformsTo;

void negate_rows(const fpconform::backend::Call& call) {
  const auto out = call.tensor("out");
  const std::vector<std::byte> x = fpconform::backend::row_major(call.tensor("x"));
  for (int64_t i = 0; i < std::ssize(x); ++i)
    *out.at(i / out.columns(), i % out.columns()) = x[i] ^ std::byte{0x80};
}

FPCONFORM_TEST_SUITE(Negation, {.cases = {"neg/e4m3/rne-nosat/every-code"}}, negate_rows);

TEST(Matcher, TellsTheRightCodeFromItsNeighbour) {
  const float x = 1.0625001F;
  const uint8_t right = 0x39;
  const uint8_t wrong = 0x38;
  const auto conforms = ConformsTo({{"x", {"f32", {1}, &x}}}, {{"op", "convert"}});
  EXPECT_THAT((fpconform::gtest::Array{"e4m3", {1}, &right}), conforms);
  EXPECT_THAT((fpconform::gtest::Array{"e4m3", {1}, &wrong}), testing::Not(conforms));
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
