#pragma once

// fpconform inside GoogleTest. Link to fpconform::library and GTest::gmock. docs/own-kernel.md is the manual.

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <memory>
#include <ostream>

#include "fpconform/kernel.h"
#include "fpconform/library.h"

namespace fpconform::gtest {

// For a suite: tier, seed, like, accumulator, declare, worst_case, must_catch and waivers. The matcher takes
// the keys of `verify --set` too.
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

// NOLINTBEGIN(readability-identifier-naming): the names are GoogleTest's.
class ConformsMatcher {
 public:
  using is_gtest_matcher = void;

  ConformsMatcher(std::map<std::string, Array> inputs, Options options)
      : inputs_(std::move(inputs)), options_(std::move(options)) {}

  bool MatchAndExplain(const Array& out, std::ostream* explanation) const {
    std::vector<fpconform_tensor> tensors{tensor_of("out", out)};
    for (const auto& [name, array] : inputs_) tensors.push_back(tensor_of(name.c_str(), array));
    const std::vector<fpconform_attribute> attributes = attributes_of(options_);
    const fpconform_problem problem{"", tensors.data(), attributes.data(),
                                    static_cast<int32_t>(tensors.size()),
                                    static_cast<int32_t>(attributes.size())};
    Answer answer;
    // A question that cannot be judged must not satisfy Not(ConformsTo(...)).
    if (fpconform_judge(&problem, &answer.sink) != FPCONFORM_OK)
      throw std::invalid_argument(answer.values["reason"]);
    if (explanation != nullptr) *explanation << "\n" << answer.values["text"];
    return answer.values["status"] == "pass";
  }
  static void DescribeTo(std::ostream* out) { *out << "conforms to the reference"; }
  static void DescribeNegationTo(std::ostream* out) { *out << "does not conform to the reference"; }

 private:
  static fpconform_tensor tensor_of(const char* name, const Array& array) {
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

  std::map<std::string, Array> inputs_;
  Options options_;
};

}  // namespace detail

// EXPECT_THAT(Array{"bf16", {m, n}, out}, ConformsTo({{"a", ...}, {"b", ...}}, {{"accumulator",
// "hopper-fp8:128"}}))
inline detail::ConformsMatcher ConformsTo(std::map<std::string, Array> inputs, Options options = {}) {
  return {std::move(inputs), std::move(options)};
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fpconform::gtest

// FPCONFORM_TEST_SUITE(Name, limits, callable) makes each case a test. Options may follow.
#define FPCONFORM_TEST_SUITE(name, ...)                     \
  [[maybe_unused]] static const bool fpconform_has_##name = \
      fpconform::gtest::detail::register_suite(#name, __FILE__, __LINE__, __VA_ARGS__)
