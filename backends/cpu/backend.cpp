#include "backends/cpu/backend.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/support/host.h"

namespace fpconform::cpu {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// The best set that is compiled and present, or the one that --backend cpu:SET names.
void choose_instruction_set(const std::string& wanted) {
  hwy::SetSupportedTargetsForTest(0);
  if (wanted.empty()) return;
  std::string offered;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const std::string name = lower_case(hwy::TargetName(target));
    if (name == lower_case(wanted)) {
      hwy::SetSupportedTargetsForTest(target);
      return;
    }
    offered += (offered.empty() ? "" : ", ") + name;
  }
  throw backend::Unsupported("no instruction set '" + wanted + "' on this processor: use one of " + offered);
}

class Kernels {
 public:
  Kernels(const std::string& argument, int32_t device, const backend::Reply& reply) {
    choose_instruction_set(argument);
    const std::string instructions = lower_case(instruction_set());
    implementation_ = "highway:" + instructions;
    backend::open_host(device, instructions, reply);
    reply.add("version.highway",
              std::to_string(HWY_MAJOR) + "." + std::to_string(HWY_MINOR) + "." + std::to_string(HWY_PATCH));
    reply.add("documented", "*");
    reply.add("understands", "*,any-format");
    reply.add("declare.saturated_infinity", "max");
    reply.add("declare.unrepresentable_nan", "max");
    reply.add("declare.negative_to_unsigned", "magnitude");
    reply.add("declare.e8m0_underflow", "smallest");
    reply.add("declare.e8m0_ties", "up");
    reply.add("declare.min_max_nan", "propagate");
    reply.add("declare.min_max_zero", "ordered");
    reply.add("declare.activation_limit", "zero");
    reply.add("declare.nonfinite_block", "nan-scale");
    reply.add("declare.zero_block", "by-rule");
    reply.add("declare.accumulator.weights", "exact");
    reply.add("declare.stochastic_bits", "31");
    reply.add("declare.stochastic_fraction", "cut");
    reply.add("declare.masked_row", "zero");
  }

  void run(const backend::Call& call, const backend::Reply& reply) const {
    run_kernel(call);
    reply.add("implementation", implementation_);
  }

 private:
  std::string implementation_;
};

}  // namespace

void run_kernel(const backend::Call& call) {
  static const std::map<std::string_view, void (*)(const backend::Call&)> kernels{
      {"convert",
       [](const backend::Call& each) {
         (each.attribute("rounding") == "stochastic" ? convert_stochastically : convert)(each);
       }},
      {"quantize", quantize},
      {"transpose-quantize", transpose_quantize},
      {"rmsnorm-quantize", rmsnorm_quantize},
      {"silu-mul-quantize", silu_mul_quantize},
      {"dequantize", dequantize},
      {"matmul", matmul},
      {"grouped-matmul", [](const backend::Call& each) { grouped_matmul(each); }},
      {"attention", attention},
      {"paged-attention", paged_attention}};
  if (const std::optional<size_t> function = backend::find_elementwise(call.op()))
    return elementwise(call, static_cast<Pointwise>(*function));
  const auto found = kernels.find(call.op());
  if (found == kernels.end()) throw backend::Unsupported("no kernel for " + std::string(call.op()));
  found->second(call);
}

const fpconform_backend* embedded_backend() { return &backend::kBackendOf<Kernels>; }

}  // namespace fpconform::cpu
