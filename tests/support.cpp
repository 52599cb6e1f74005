#include "tests/support.h"

#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "cases/values.h"
#include "references/units/unit.h"

namespace fpconform {

namespace fs = std::filesystem;

Scratch::Scratch()
    : folder_(fs::temp_directory_path() / ("fpconform-test-" + std::to_string(std::random_device()()))) {
  fs::create_directories(folder_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Scratch::write(const std::string& name, const std::string& contents) const {
  std::ofstream(path(name), std::ios::binary) << contents;
  return path(name);
}

std::string read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

void for_many_seeds(const std::function<void(uint64_t seed)>& property) {
  const char* const chosen = std::getenv("FPCONFORM_TEST_SEED");
  Random seeds(chosen == nullptr ? 1 : std::stoull(chosen), "", 0);
  for (int trial = 0; trial < 300 && !testing::Test::HasFailure(); ++trial) {
    const uint64_t seed = seeds.next();
    SCOPED_TRACE("with the seed " + std::to_string(seed));
    property(seed);
  }
}

std::vector<std::string> unit_names() {
  std::vector<std::string> names;
  for (const Accumulator& unit : modelled_units()) {
    if (unit.design.engine != Engine::nvidia_fp4) names.emplace_back(unit.name);
  }
  return names;
}

std::string name_of_parameter(const testing::TestParamInfo<std::string>& test) {
  std::string name = test.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

void WithTestData::SetUp() {
  if (std::getenv("FPCONFORM_TEST_DATA") == nullptr)
    GTEST_SKIP() << "FPCONFORM_TEST_DATA is not set: see docs/building.md";
}

fs::path WithTestData::data(const std::string& name) {
  const char* const folder = std::getenv("FPCONFORM_TEST_DATA");
  return fs::path(folder == nullptr ? "" : folder) / name;
}

Tensor& add_values(Problem& problem, const std::string& name, const Format& format, Shape shape,
                   const std::vector<double>& values) {
  Tensor& tensor = problem.add_input(name, format, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i)
    store(tensor, i, values[static_cast<size_t>(i) % values.size()]);
  return tensor;
}

Output output_with_codes(const TensorSpec& spec, const std::vector<Code>& codes) {
  Output output{Tensor(spec)};
  for (int64_t i = 0; i < spec.size(); ++i) output.tensor.set_code(i, codes.at(static_cast<size_t>(i)));
  return output;
}

Output output_with_values(const TensorSpec& spec, const std::vector<double>& values) {
  Output output{Tensor(spec)};
  for (int64_t i = 0; i < spec.size(); ++i)
    store(output.tensor, i, values[static_cast<size_t>(i) % values.size()]);
  return output;
}

Declaration declared(const Properties& entries) {
  Declaration declaration;
  for (const auto& [key, value] : entries) declaration.set(key, value);
  return declaration;
}

std::vector<double> values_in(const Acceptance& set, const Format& format) {
  std::vector<double> values;
  for (int64_t rank = set.low; rank <= set.high && values.size() < 100; ++rank) {
    values.push_back(decode(format, code_at(format, rank)));
  }
  if (set.nan) values.push_back(kNan);
  return values;
}

}  // namespace fpconform
