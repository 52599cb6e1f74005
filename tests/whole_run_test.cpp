// What the C interface and GoogleTest make of weak verdicts, and of the targets that a run requires.

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <vector>

#include "fpconform/gtest.h"
#include "framework/platform/process.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

bool one_conforms(const gtest::Options& options) {
  const float one = 1;
  const gtest::Array array{"f32", {1}, &one};
  gtest::Options all = options;
  all["op"] = "convert";
  return testing::Value(array, gtest::ConformsTo({{"x", array}}, all));
}

class UsersTest : public testing::Test {
 public:
  explicit UsersTest(std::function<void()> body) : body_(std::move(body)) {}

 private:
  void TestBody() override { body_(); }

  std::function<void()> body_;
};

// With WHOLE_RUN_TEST set, this executable is also a user's GoogleTest program.
bool register_users_tests() {
  if (std::getenv("WHOLE_RUN_TEST") == nullptr) return false;
  const auto add = [](const char* name, const std::function<void()>& body) {
    testing::RegisterTest("UsersProgram", name, nullptr, nullptr, __FILE__, __LINE__,
                          [body]() -> UsersTest* { return new UsersTest(body); });
  };
  for (const char* name : {"Skips", "SkipsToo"}) add(name, [] { GTEST_SKIP() << "no GPU"; });
  add("OnTheHost", [] { EXPECT_TRUE(one_conforms({})); });
  add("OnTheBoard", [] { EXPECT_TRUE(one_conforms({{"ran_on", "board9"}})); });
  add("OnSm90", [] { EXPECT_TRUE(one_conforms({{"ran_on", "sm_90"}})); });
  return true;
}
[[maybe_unused]] const bool kHasUsersTests = register_users_tests();

TEST(WholeRun, AGoogleTestProgramMeetsItsTargetsAsAWhole) {
  const std::string self = platform::program_path().string();
  const auto run = [&](const std::string& tests, const std::string& target) {
    return Program({"--gtest_filter=Users" + tests},
                   {"WHOLE_RUN_TEST=1", "GREEN_TEST_KERNEL=right", "FPCONFORM_REQUIRE_TARGET=" + target},
                   self.c_str())
        .wait();
  };
  EXPECT_EQ(run("Program.*", "board9").exit_code, 0);
  EXPECT_EQ(run("Program.*", "board9,gfx950").exit_code, 1);
  EXPECT_EQ(run("Program.Skips*", "").exit_code, 0);
  const Finished skipped = run("Program.Skips*", "board9");
  EXPECT_EQ(skipped.exit_code, 1);
  EXPECT_THAT(skipped.out, HasSubstr("board9 ran nothing"));
  // The suite's kernel runs on board9, and the matcher's outputs come from elsewhere.
  EXPECT_EQ(run("Suite.*:UsersProgram.OnSm90", "board9,sm_90").exit_code, 0);
  EXPECT_EQ(run("Suite.*:UsersProgram.OnSm90", "sm_90").exit_code, 0);
  EXPECT_EQ(run("Suite.*", "sm_90").exit_code, 1);
  // A test in a process of its own cannot count on another.
  EXPECT_EQ(run("Program.OnTheHost", "board9").exit_code, 1);
}

TEST(WeakMatcher, MatchesOnlyWithAllowWeakOrWhereZeroIsTheOneRightValue) {
  constexpr int64_t kDepth = 8192;
  constexpr uint8_t kLarge = 0x7E;
  constexpr uint8_t kMinusLarge = 0xFE;
  // All but two products cancel, and the bound of such a long sum on a narrow unit is far larger.
  const std::vector<uint8_t> a(kDepth, kLarge);
  std::vector<uint8_t> b = a;
  std::fill_n(b.begin(), (kDepth / 2) - 1, kMinusLarge);
  const float zero = 0;
  const gtest::Array out{"f32", {1, 1}, &zero};
  const auto conforms = [&](const char* allow_weak) {
    return gtest::ConformsTo({{"a", {"e4m3", {1, kDepth}, a.data()}}, {"b", {"e4m3", {1, kDepth}, b.data()}}},
                             {{"op", "matmul"},
                              {"accumulator", "hopper-fp8"},
                              {"worst_case", "true"},
                              {"allow_weak", allow_weak}});
  };
  testing::StringMatchResultListener explanation;
  EXPECT_FALSE(testing::ExplainMatchResult(conforms("false"), out, &explanation));
  EXPECT_THAT(explanation.str(),
              testing::AllOf(testing::StartsWith("\nfail "), HasSubstr("for a stronger check"),
                             HasSubstr(R"({"allow_weak", "true"})")));
  EXPECT_THAT(out, conforms("true"));
  EXPECT_THAT(out, gtest::ConformsTo({{"x", out}}, {{"op", "convert"}}));
}

}  // namespace
}  // namespace fpconform
