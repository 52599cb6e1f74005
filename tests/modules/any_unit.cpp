// A plugin for the independent unit. Its argument is a description, as KEY=VALUE,KEY=VALUE.

#include <cstring>
#include <sstream>

#include "fpconform/kernel.h"
#include "tests/modules/independent_unit.h"

namespace {

using namespace fpconform::backend;

std::vector<uint32_t> codes_of(const TensorView& tensor) {
  std::vector<uint32_t> codes(static_cast<size_t>(tensor.rows() * tensor.columns()));
  const int64_t width = tensor.element_bytes();
  for (int64_t i = 0; i < tensor.rows(); ++i) {
    const std::byte* const row = tensor.at(i);
    for (int64_t k = 0; k < tensor.columns(); ++k)
      std::memcpy(&codes[(i * tensor.columns()) + k], row + (k * width), width);
  }
  return codes;
}

class AnyUnit {
 public:
  AnyUnit(const std::string& argument, int32_t /*device*/, const Reply& reply) {
    std::istringstream text(argument);
    for (std::string key, value; std::getline(text, key, '=') && std::getline(text, value, ',');)
      description_[key] = value;
    const std::string& operands = description_.at("operands");
    Limits limits{
        .cases = {"matmul/" + operands + "-" + operands + "-" + description_.at("out") + "/unscaled"},
        .k = std::stoi(description_.at("multiple"))};
    if (description_.at("takes_c") == "yes") limits.features = {"c"};
    limits.describe(reply);
  }

  void run(const Call& call, const Reply& /*reply*/) const {
    const TensorView out = call.tensor("out");
    independent::Matrices matrices{call.tensor("a").columns(), codes_of(call.tensor("a")),
                                   codes_of(call.tensor("b"))};
    if (const std::optional<TensorView> c = call.find("c")) {
      matrices.c = codes_of(*c);
      matrices.format_of_c = c->format();
    }
    const std::vector<uint32_t> outputs = independent::multiply(description_, matrices);
    const int64_t width = out.element_bytes();
    for (int64_t i = 0; i < std::ssize(outputs); ++i)
      std::memcpy(out.at(i / out.columns(), i % out.columns()), &outputs[i], width);
  }

 private:
  independent::Description description_;
};

}  // namespace

const fpconform_backend* fpconform_get_backend() { return &kBackendOf<AnyUnit>; }
