#include <oneapi/dnnl/dnnl_debug.h>

#include <mutex>

#include "backends/cpu/kernels.h"
#include "backends/onednn/session.h"
#include "backends/support/host.h"

namespace fpconform::onednn {
namespace {

std::string instruction_set() {
#if defined(__x86_64__) || defined(_M_X64)
  const std::string name = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
  constexpr std::string_view kPrefix = "cpu_isa_";
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name;
#else
  return "default";
#endif
}

// Floating point of up to 8 bits on both sides, or a codebook.
bool can_be_widened(const backend::Call& call) {
  const std::string_view weights = call.tensor("b").format();
  return call.tensor("a").format().starts_with('e') || weights == "nf4" || weights == "bnbfp4";
}

class Kernels {
 public:
  Kernels(std::string route, int32_t device, const backend::Reply& reply) : route_(std::move(route)) {
    if (!route_.empty() && route_ != "native" && route_ != "widened" && route_ != "brgemm") {
      throw backend::Unsupported("no matmul route '" + route_ +
                                 "': use onednn, onednn:native, onednn:widened or onednn:brgemm");
    }
    backend::open_host(device, instruction_set(), reply);
    reply.add("version.onednn", library_version());
    if (route_.empty() || route_ == "widened") reply.add("documented", "matmul/e*");
#ifdef FPCONFORM_ONEDNN_HAS_FP8
    for (const char* pair : {"f32-e4m3", "f32-e5m2", "e4m3-f32", "e5m2-f32"}) {
      reply.add("documented", "convert/" + std::string(pair) + "/rne-nosat/*");
    }
#endif
    if (route_.empty() || route_ == "native")
      reply.add("understands",
                "i8,u8,i4,u4,i32,zero,zero_a,zero_b,bf16-*,f16-*,grouped-matmul,counts,experts,k_offsets,"
                "routing_weights");
    reply.add("declare.unrepresentable_nan", "signed-max");
    reply.add("declare.negative_to_unsigned", "magnitude");
    reply.add("declare.e8m0_underflow", "smallest");
    // Its manual defines abs as `s > 0 ? s : -s`, and relu as `s > 0 ? s : alpha * s`.
    reply.add("declare.abs_zero", "any");
    reply.add("declare.relu_limit", "any");
  }

  void run(const backend::Call& call, const backend::Reply& reply) {
    reply.add("implementation", dispatch(call, reply));
  }

 private:
  std::string dispatch(const backend::Call& call, const backend::Reply& reply) {
    const std::string_view op = call.op();
    if (op == "convert")
      return (call.attribute("rounding") == "stochastic" ? stochastic_conversion : reorder)(session_, call);
    if (op == "attention") {
      if (call.tensor("q").element_bytes() != 1)
        throw backend::Unsupported("this backend builds attention graphs for FP8 only");
      backend::works_on_copies(reply);
      return attention(session_, call);
    }
    if (op == "matmul") return matmul(call, reply);
    if (op == "grouped-matmul") return grouped_matmul(call, reply);
    if (op == "quantize" || op == "dequantize") return integer_reorder(session_, call);
    return elementwise(session_, call);
  }

  std::string matmul(const backend::Call& call, const backend::Reply& reply) {
    if (route_ == "brgemm" || call.find("scale_a") || call.find("scale_b")) backend::works_on_copies(reply);
    if (route_ == "brgemm") return brgemm_matmul(call);
    try {
      if (route_ != "widened") return native_matmul(session_, call);
    } catch (const backend::Unsupported&) {
      if (route_ == "native" || !can_be_widened(call)) throw;
    }
    backend::works_on_copies(reply);
    reply.add("unchecked", "padding");
    return widened_matmul(session_, call);
  }

  // The grouping is ours. oneDNN multiplies each group.
  std::string grouped_matmul(const backend::Call& call, const backend::Reply& reply) {
    backend::works_on_copies(reply);
    std::mutex mutex;
    std::string implementation;
    std::exception_ptr failure;
    cpu::grouped_matmul(call, [&](const backend::Call& group) {
      const std::scoped_lock lock(mutex);
      try {
        if (!failure) implementation = native_matmul(session_, group);
      } catch (...) {
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
    if (implementation.empty())
      throw backend::Unsupported("every group is empty, so oneDNN has nothing to do");
    return implementation;
  }

  std::string route_;
  Session session_;
};

}  // namespace
}  // namespace fpconform::onednn

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::onednn::Kernels>;
}
