#include <cstdlib>

#include "tests/program.h"

int main(int argc, char** argv) {
  // The tests say for themselves what they require, unless this executable plays a user's program.
  if (std::getenv("WHOLE_RUN_TEST") == nullptr) fpconform::set_variable("FPCONFORM_REQUIRE_TARGET", "");
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
