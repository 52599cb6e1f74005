#pragma once

// fpconform inside GoogleTest. Link to fpconform::library and GTest::gmock. docs/own-kernel.md is the manual.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <ostream>
#include <tuple>

#include "fpconform/inputs.h"
#include "fpconform/kernel.h"
#include "fpconform/library.h"
#include "fpconform/real.h"

namespace fpconform::gtest {

// For a suite: tier, seed, like, accumulator, declare, worst_case, must_catch and waivers. The matcher takes
// ran_on, allow_weak and the keys of `verify --set` too.
using Options = std::map<std::string, std::string>;

// Dense and row-major, with one FP6 or FP4 code in each byte.
struct Array {
  std::string format;
  std::vector<int64_t> shape;
  const void* data;

  friend std::ostream& operator<<(std::ostream& out, const Array& array) {
    return out << array.format << " " << testing::PrintToString(array.shape);
  }
};

namespace detail {

struct Answer {
  std::map<std::string, std::string> values;
  std::vector<std::string> cases;
  fpconform_reply sink{
      this, [](void* context, const char* key, const char* value) {
        Answer& answer = *static_cast<Answer*>(context);
        (std::string_view(key) == "case" ? answer.cases.emplace_back() : answer.values[key]) = value;
      }};
};

inline std::vector<fpconform_attribute> attributes_of(const Options& options) {
  std::vector<fpconform_attribute> attributes;
  for (const auto& [key, value] : options) attributes.push_back({key.c_str(), value.c_str()});
  return attributes;
}

// Holds all tests together to FPCONFORM_REQUIRE_TARGET, so that a run in which each is skipped fails. A
// shard, or a test that has a process to itself as under ctest, cannot see the others, and holds each verdict
// to it.
class RequiredTargets : public testing::Environment {
 public:
  void SetUp() override {
    const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
    const char* const shards = std::getenv("GTEST_TOTAL_SHARDS");
    is_whole_ = (shards == nullptr || std::string_view(shards) == "1") &&
                (tests.test_to_run_count() > 1 || tests.total_test_count() == 1);
    if (!is_whole_) return;
    Answer answer;
    ASSERT_EQ(fpconform_begin_run(&answer.sink), FPCONFORM_OK) << answer.values["reason"];
  }

  void TearDown() override {
    if (!is_whole_) return;
    Answer answer;
    ASSERT_EQ(fpconform_end_run(&answer.sink), FPCONFORM_OK) << answer.values["reason"];
    if (answer.values["status"] != "pass") FAIL() << answer.values["text"];
  }

 private:
  bool is_whole_ = false;
};

inline const testing::Environment* const kRequiredTargets =
    testing::AddGlobalTestEnvironment(new RequiredTargets);

struct Suite {
  backend::Kernel kernel;
  std::unique_ptr<fpconform_suite, void (*)(fpconform_suite*)> handle{nullptr, fpconform_close_suite};
  std::string why_not_open;
};

class CaseTest : public testing::Test {
 public:
  CaseTest(std::shared_ptr<Suite> suite, std::string id) : suite_(std::move(suite)), id_(std::move(id)) {}

 private:
  // Only a pass passes: a case that was declined, waived or weak is skipped.
  void TestBody() override {
    ASSERT_TRUE(suite_->handle) << suite_->why_not_open;
    Answer answer;
    ASSERT_EQ(fpconform_run_case(suite_->handle.get(), id_.c_str(), &answer.sink), FPCONFORM_OK)
        << answer.values["reason"];
    if (answer.values["status"] == "fail") FAIL() << answer.values["text"];
    if (answer.values["status"] != "pass") GTEST_SKIP() << answer.values["text"];
  }

  std::shared_ptr<Suite> suite_;
  std::string id_;
};

inline bool register_suite(const char* name, const char* file, int line, backend::Limits limits,
                           std::function<void(const backend::Call&)> kernel, const Options& options = {}) {
  const auto suite = std::make_shared<Suite>(
      Suite{{std::move(limits), std::move(kernel)}, {nullptr, fpconform_close_suite}, ""});
  const std::vector<fpconform_attribute> attributes = attributes_of(options);
  Answer answer;
  fpconform_suite* handle = nullptr;
  if (fpconform_open_suite(&suite->kernel, attributes.data(), static_cast<int32_t>(attributes.size()),
                           &answer.sink, &handle) != FPCONFORM_OK) {
    suite->why_not_open = answer.values["reason"];
    answer.cases = {"opens"};
  }
  suite->handle.reset(handle);
  for (const std::string& id : answer.cases) {
    // To --gtest_filter, a minus starts the patterns to leave out.
    std::string test = id;
    std::ranges::replace(test, '-', '_');
    testing::RegisterTest(name, test.c_str(), nullptr, nullptr, file, line,
                          [suite, id]() -> CaseTest* { return new CaseTest(suite, id); });
  }
  return true;
}

inline fpconform_tensor tensor_of(const char* name, const Array& array) {
  if (array.shape.size() > FPCONFORM_MAX_RANK)
    throw std::invalid_argument(std::string(name) + " has too many axes");
  fpconform_tensor tensor{};
  tensor.name = name;
  tensor.format = array.format.c_str();
  tensor.rank = static_cast<int32_t>(array.shape.size());
  tensor.data = const_cast<void*>(array.data);
  int64_t stride = 1;
  for (size_t axis = array.shape.size(); axis-- > 0; stride *= array.shape[axis]) {
    tensor.shape[axis] = array.shape[axis];
    tensor.strides[axis] = stride;
  }
  return tensor;
}

template <class Value>
concept OutputElement = std::same_as<Value, generic::Real> || std::integral<Value>;

// Hands the library what a reference returned: a Real, a range of them or of integers, or several of those.
template <class Values>
void hand_over(const Values& values) {
  if constexpr (OutputElement<Values>) {
    hand_over(std::array{values});
  } else if constexpr (!std::ranges::range<Values>) {
    static_assert(!std::floating_point<Values>,
                  "the reference must return fpconform::generic::Real: a plain number carries no errors");
    std::apply([](const auto&... each) { (hand_over(each), ...); }, values);
  } else if constexpr (OutputElement<std::ranges::range_value_t<Values>>) {
    const std::vector<generic::Real> numbers = generic::detail::vector_of<generic::Real>(values);
    generic::detail::check(fpconform_real_output(generic::detail::states_of(numbers), std::ssize(numbers)));
  } else {
    for (const auto& each : values) hand_over(each);
  }
}

// NOLINTBEGIN(readability-identifier-naming): the names are GoogleTest's.
class VerdictMatcher {
 public:
  using is_gtest_matcher = void;

  explicit VerdictMatcher(Options options) : options_(std::move(options)) {}

  static void DescribeTo(std::ostream* out) { *out << "conforms to the reference"; }
  static void DescribeNegationTo(std::ostream* out) { *out << "does not conform to the reference"; }

 protected:
  // `judge` takes the problem and the reply, as fpconform_judge does.
  template <class Judge>
  bool matches(const std::vector<fpconform_tensor>& tensors, Judge judge, std::ostream* explanation) const {
    const std::vector<fpconform_attribute> attributes = attributes_of(options_);
    const fpconform_problem problem{"", tensors.data(), attributes.data(),
                                    static_cast<int32_t>(tensors.size()),
                                    static_cast<int32_t>(attributes.size())};
    Answer answer;
    // A question that cannot be judged must not satisfy Not(ConformsTo(...)).
    if (judge(&problem, &answer.sink) != FPCONFORM_OK) throw std::invalid_argument(answer.values["reason"]);
    if (explanation != nullptr) *explanation << "\n" << answer.values["text"];
    // A verdict that grossly wrong outputs would have passed is "weak" only with allow_weak.
    return answer.values["status"] == "pass" || answer.values["status"] == "weak";
  }

 private:
  Options options_;
};

class ConformsMatcher : public VerdictMatcher {
 public:
  ConformsMatcher(std::map<std::string, Array> inputs, Options options)
      : VerdictMatcher(std::move(options)), inputs_(std::move(inputs)) {}

  bool MatchAndExplain(const Array& out, std::ostream* explanation) const {
    std::vector<fpconform_tensor> tensors{tensor_of("out", out)};
    for (const auto& [name, array] : inputs_) tensors.push_back(tensor_of(name.c_str(), array));
    return matches(tensors, fpconform_judge, explanation);
  }

 private:
  std::map<std::string, Array> inputs_;
};

class ReferenceMatcher : public VerdictMatcher {
 public:
  ReferenceMatcher(std::function<void()> reference, Options options)
      : VerdictMatcher(std::move(options)), reference_(std::move(reference)) {}

  bool MatchAndExplain(const Array& out, std::ostream* explanation) const {
    return MatchAndExplain(std::vector{out}, explanation);
  }

  bool MatchAndExplain(const std::vector<Array>& outputs, std::ostream* explanation) const {
    std::vector<std::string> names(outputs.size(), "out");
    std::vector<fpconform_tensor> tensors;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs.size() > 1) names[i] += std::to_string(i);
      tensors.push_back(tensor_of(names[i].c_str(), outputs[i]));
    }
    const auto judge = [&](const fpconform_problem* problem, const fpconform_reply* reply) {
      Runs runs{reference_, nullptr};
      const fpconform_status status = fpconform_judge_by_reference(problem, run_once, &runs, reply);
      if (runs.thrown) std::rethrow_exception(runs.thrown);
      return status;
    };
    return matches(tensors, judge, explanation);
  }

 private:
  // No exception may pass through the library, which can have another C++ runtime.
  struct Runs {
    std::function<void()> reference;
    std::exception_ptr thrown;
  };

  static int32_t run_once(void* context) noexcept {
    Runs& runs = *static_cast<Runs*>(context);
    try {
      runs.reference();
      return 0;
    } catch (...) {
      runs.thrown = std::current_exception();
      return 1;
    }
  }

  std::function<void()> reference_;
};

// The user's functions of a check. What they throw declines a case, or ends the check if that is the example.
struct Functions {
  std::function<void(generic::Draw&)> draw;
  std::function<void(const generic::Inputs&)> reference;
  std::string error;

  template <auto Member, class Argument>
  static const char* call(void* context, fpconform_inputs* inputs) noexcept {
    Functions& self = *static_cast<Functions*>(context);
    try {
      Argument argument(inputs);
      (self.*Member)(argument);
      return nullptr;
    } catch (const std::exception& thrown) {
      return (self.error = thrown.what()).c_str();
    }
  }
};

}  // namespace detail

// EXPECT_THAT(Array{"bf16", {m, n}, out}, ConformsTo({{"a", ...}, {"b", ...}}, {{"accumulator",
// "hopper-fp8:128"}}))
inline detail::ConformsMatcher ConformsTo(std::map<std::string, Array> inputs, Options options = {}) {
  return {std::move(inputs), std::move(options)};
}

// EXPECT_THAT(Array{"bf16", {m, n}, out}, ConformsToReference([&] { return reference<Real>(x, w); }))
// For several outputs, match a vector of Arrays, and have the reference return a tuple in the same order.
template <std::invocable Reference>
detail::ReferenceMatcher ConformsToReference(Reference reference, Options options = {}) {
  return {[reference = std::move(reference)]() mutable { detail::hand_over(reference()); },
          std::move(options)};
}

// EXPECT_TRUE(Check(kernel, reference, draw)) runs the kernel on inputs that are generated from those of
// `draw`. It is true only if cases passed and none failed, and throws if the example cannot be judged.
template <std::invocable<const generic::Inputs&> Reference>
testing::AssertionResult Check(std::function<void(const backend::Call&)> kernel, Reference reference,
                               std::function<void(generic::Draw&)> draw, const Options& options = {}) {
  using detail::Functions;
  Functions functions{std::move(draw),
                      [&](const generic::Inputs& inputs) { detail::hand_over(reference(inputs)); }, ""};
  const backend::Kernel backend({}, std::move(kernel));
  const testing::TestInfo* const test = testing::UnitTest::GetInstance()->current_test_info();
  const std::string name =
      test == nullptr ? "kernel" : std::string(test->test_suite_name()) + "." + test->name();
  const fpconform_subject subject{name.c_str(), Functions::call<&Functions::draw, generic::Draw>,
                                  Functions::call<&Functions::reference, generic::Inputs>, &functions,
                                  &backend};
  const std::vector<fpconform_attribute> attributes = detail::attributes_of(options);
  detail::Answer answer;
  if (fpconform_check_by_reference(&subject, attributes.data(), static_cast<int32_t>(attributes.size()),
                                   &answer.sink) != FPCONFORM_OK)
    throw std::invalid_argument(answer.values["reason"]);
  const bool is_green = answer.values["exit_code"] == "0";
  // GoogleTest shows no message for a success, which would hide the cases that were declined.
  if (is_green) std::cout << answer.values["text"] << std::flush;
  return testing::AssertionResult(is_green) << "\n" << answer.values["text"];
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fpconform::gtest

// FPCONFORM_TEST_SUITE(Name, limits, callable) makes each case a test. Options may follow.
#define FPCONFORM_TEST_SUITE(name, ...)                     \
  [[maybe_unused]] static const bool fpconform_has_##name = \
      fpconform::gtest::detail::register_suite(#name, __FILE__, __LINE__, __VA_ARGS__)
