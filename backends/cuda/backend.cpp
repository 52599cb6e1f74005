#include <exception>
#include <optional>

#include "backends/cuda/cublaslt.h"
#include "backends/gpu/embedded.h"
#include "backends/gpu/launch.h"

namespace fpconform::cuda {
namespace {

constexpr std::array<std::string_view, 3> kRoutes{"kernels", "cublaslt", "cublaslt-fast"};

std::string checked(const std::string& route) {
  if (route.empty() || std::ranges::count(kRoutes, route) != 0) return route;
  throw backend::Unsupported("no route '" + route +
                             "': use cuda, cuda:kernels, cuda:cublaslt or cuda:cublaslt-fast");
}

class Kernels {
 public:
  Kernels(const std::string& route, int32_t device, const backend::Reply& reply)
      : route_(checked(route)),
        driver_(device, reply),
        target_(gpu::find_target(gpu::Vendor::nvidia, driver_.target())) {
    if (target_ == nullptr) {
      throw backend::Unavailable("device " + std::to_string(device) + " is an " + driver_.target() +
                                 ", which has no FP8 or is newer than this fpconform: it has kernels for " +
                                 gpu::target_names(gpu::Vendor::nvidia));
    }
    if (route_.empty()) {
      for (const std::string_view each : kRoutes) reply.add("route", std::string(each));
      return;
    }
    reply.add("evidence", "hardware");
    reply.add("version.driver", driver_.version());
    gpu::describe_device(*target_, driver_.target(), driver_.device_name(), reply);
    refusal_ =
        backend::refusal_of(reply, [&] { route_ == "kernels" ? open_kernels(reply) : open_library(reply); });
  }

  void run(const backend::Call& call, const backend::Reply& reply) {
    if (refusal_) std::rethrow_exception(refusal_);
    if (!library_) {
      gpu::run_kernels(*target_, driver_, call, reply);
    } else if (call.op() == "matmul") {
      library_->matmul(call, reply);
    } else {
      throw backend::Unsupported("cuBLASLt has only matmul");
    }
  }

 private:
  void open_kernels(const backend::Reply& reply) {
    gpu::describe_kernels(*target_, reply);
    reply.add("version.nvcc", release_text(CUDA_VERSION));
    driver_.load(gpu::embedded_file(driver_.target() + ".cubin"));
  }

  void open_library(const backend::Reply& reply) {
    const bool fast = route_ == "cublaslt-fast";
    reply.add("declare.accumulator",
              std::string(fast ? target_->fast_library_accumulator : target_->library_accumulator));
    // These cases have shapes that fit the library's rules.
    for (const std::string_view scaling : target_->library_scalings) {
      if (fast && scaling != "tensor") continue;
      const std::string operands = scaling == "nvfp4" ? "e2m1-e2m1" : "e4m3-e4m3";
      reply.add("documented", "matmul/" + operands + "-bf16/" + std::string(scaling) + "/code-pairs/*");
      reply.add("documented",
                "matmul/" + operands + "-bf16/" + std::string(scaling) + "/repeated/128x128x256*");
    }
    for (const std::string kind : {"bf16/tensor/bias/16x32x128", "bf16/tensor/c/16x32x128",
                                   "bf16/unscaled/batched/3x16x32x256", "f16/tensor/repeated/128x128x256",
                                   "f32/tensor/repeated/128x128x256", "e4m3/tensor/repeated/128x128x256"})
      reply.add("documented", "matmul/e4m3-e4m3-" + kind + "*");
    reply.add("note", "Algorithms that join splits of K in the output's format are not tried.");
    library_.emplace(driver_, fast ? Accumulation::fast : Accumulation::promoted);
    reply.add("version.cublaslt", library_->version());
  }

  std::string route_;
  Driver driver_;
  const gpu::Target* target_;
  std::optional<CublasLt> library_;
  std::exception_ptr refusal_;
};

}  // namespace
}  // namespace fpconform::cuda

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::cuda::Kernels>;
}
