#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "framework/declaration.h"
#include "framework/error.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

#ifdef _WIN32
inline constexpr bool kOnWindows = true;
#else
inline constexpr bool kOnWindows = false;
#endif

// A folder of its own for one test.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return (folder_ / name).string(); }
  std::string write(const std::string& name, const std::string& contents) const;

 private:
  std::filesystem::path folder_;
};

std::string read_file(const std::filesystem::path& path);

// Tests of recorded data, which is not in the repository.
class WithTestData : public testing::Test {
 protected:
  void SetUp() override;
  static std::filesystem::path data(const std::string& name);
};

// Stores the nearest values.
Tensor& add_values(Problem& problem, const std::string& name, const Format& format, Shape shape,
                   const std::vector<double>& values);
Output output_with_codes(const TensorSpec& spec, const std::vector<Code>& codes);
Output output_with_values(const TensorSpec& spec, const std::vector<double>& values);

Declaration declared(const Properties& entries);

// The values of a set that has no NaN and few members.
std::vector<double> values_in(const Acceptance& set, const Format& format);

// Tries a property on 300 seeds, up to the first that fails it. FPCONFORM_TEST_SEED chooses others.
void for_many_seeds(const std::function<void(uint64_t seed)>& property);

// Returns the names of the matrix units that multiply FP8 or wider formats.
std::vector<std::string> unit_names();

// Names a test after its parameter, with the underscores that GoogleTest demands in place of hyphens.
std::string name_of_parameter(const testing::TestParamInfo<std::string>& test);

// The message of the UsageError that `action` throws.
template <class Action>
std::string usage_error(Action action) {
  try {
    action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace fpconform
