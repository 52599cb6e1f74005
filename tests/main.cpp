#include <gmock/gmock.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // Property tests are seeded. Set RC_PARAMS to try other seeds.
  setenv("RC_PARAMS", "seed=1 max_success=300", 0);
  // The tests say for themselves what they require.
  unsetenv("FPCONFORM_REQUIRE_TARGET");
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
