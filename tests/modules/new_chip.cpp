// A simulator of a chip that fpconform has never heard of. It narrows f32 to bf16, and adds E4M3 products to
// an f32 sum one at a time. With the argument `truncating`, that sum is cut toward zero.

#include <bit>
#include <cmath>
#include <cstring>

#include "fpconform/kernel.h"

namespace fpconform::backend {
namespace {

double e4m3_value(std::byte code) {
  const int magnitude = std::to_integer<int>(code) & 0x7F;
  if (magnitude == 0x7F) return NAN;
  const double value =
      magnitude < 8 ? std::ldexp(magnitude, -9) : std::ldexp(8 + (magnitude % 8), (magnitude / 8) - 10);
  return std::to_integer<int>(code) < 0x80 ? value : -value;
}

class NewChip {
 public:
  NewChip(const std::string& argument, int32_t /*device*/, const Reply& reply)
      : truncates_(argument == "truncating") {
    const Limits limits{
        .cases = {"convert/f32-bf16", "matmul/e4m3-e4m3-f32/unscaled"},
        .facts = {
            {"target", "npu1"}, {"lacks.kernel", "convert/f32-e4m3"}, {"lacks.hardware", "convert/f32-*"}}};
    limits.describe(reply);
  }

  void run(const Call& call, const Reply& reply) const {
    if (!call.find("x")) return multiply(call, reply);
    if (call.attribute("rounding") != "nearest-even") throw NoHardware("the converter has one rounding");
    if (call.attribute("overflow") == "saturate") throw NoKernel("the testbench does not drive the clamp");
    const TensorView x = call.tensor("x");
    for (int64_t row = 0; row < x.rows(); ++row) {
      for (int64_t column = 0; column < x.columns(); ++column) {
        uint32_t bits = 0;
        std::memcpy(&bits, x.at(row, column), sizeof bits);
        const bool is_nan = std::isnan(std::bit_cast<float>(bits));
        const auto code = static_cast<uint16_t>(is_nan ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
        std::memcpy(call.tensor("out").at(row, column), &code, sizeof code);
      }
    }
    reply.add("implementation", "cvt<bf16>");
  }

 private:
  void multiply(const Call& call, const Reply& reply) const {
    const TensorView a = call.tensor("a");
    const TensorView b = call.tensor("b");
    const TensorView out = call.tensor("out");
    for (int64_t i = 0; i < out.rows(); ++i) {
      for (int64_t j = 0; j < out.columns(); ++j) {
        const std::byte* const row = a.at(i);
        const std::byte* const column = b.at(j);
        float sum = 0;
        for (int64_t k = 0, depth = a.columns(); k < depth; ++k) {
          const double exact = sum + (e4m3_value(row[k]) * e4m3_value(column[k]));
          sum = static_cast<float>(exact);
          if (truncates_ && std::fabs(sum) > std::fabs(exact)) sum = std::nextafter(sum, 0.0F);
        }
        std::memcpy(out.at(i, j), &sum, sizeof sum);
      }
    }
    reply.add("implementation", "mac");
  }

  bool truncates_;
};

}  // namespace
}  // namespace fpconform::backend

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::backend::NewChip>;
}
