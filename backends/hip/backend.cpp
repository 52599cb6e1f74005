#include <exception>

#include "backends/gpu/embedded.h"
#include "backends/gpu/launch.h"
#include "backends/hip/compiler.h"
#include "backends/hip/runtime.h"

namespace fpconform::hip {
namespace {

std::string checked(const std::string& route) {
  if (route.empty() || route == "aot" || route == "rtc") return route;
  throw backend::Unsupported("no route '" + route + "': use hip, hip:aot or hip:rtc");
}

class Kernels {
 public:
  Kernels(const std::string& route, int32_t device, const backend::Reply& reply)
      : route_(checked(route)),
        runtime_(device, reply),
        target_(gpu::find_target(gpu::Vendor::amd, runtime_.target())) {
    if (target_ == nullptr) {
      throw backend::Unavailable("device " + std::to_string(device) + " is a " + runtime_.target() +
                                 ", which this fpconform does not know: it has kernels for " +
                                 gpu::target_names(gpu::Vendor::amd));
    }
    if (runtime_.lanes() != target_->lanes) {
      throw std::runtime_error("HIP reports waves of " + std::to_string(runtime_.lanes()) + " lanes, where " +
                               runtime_.target() + " should have " + std::to_string(target_->lanes));
    }
    if (route_.empty()) {
      reply.add("route", "aot");
      reply.add("route", "rtc");
      return;
    }
    reply.add("evidence", "hardware");
    reply.add("version.hip", runtime_.version());
    gpu::describe_device(*target_, runtime_.target(), runtime_.device_name(), reply);
    gpu::describe_kernels(*target_, reply);
    refusal_ = backend::refusal_of(
        reply, [&] { runtime_.load(route_ == "aot" ? built_ahead(reply) : built_now(reply)); });
  }

  void run(const backend::Call& call, const backend::Reply& reply) {
    if (refusal_) std::rethrow_exception(refusal_);
    gpu::run_kernels(*target_, runtime_, call, reply);
  }

 private:
  std::string_view built_ahead(const backend::Reply& reply) const {
    const std::string_view version = gpu::embedded_file("clang-version");
    if (version.empty())
      throw backend::Unavailable(
          "this build found no clang for AMD GPUs: build again with one, or use hip:rtc");
    reply.add("version.clang", std::string(version));
    const std::string_view code = gpu::embedded_file(runtime_.target() + ".co");
    if (code.empty())
      throw backend::Unsupported("clang " + std::string(version) + " is too old for " + runtime_.target());
    return code;
  }

  std::string_view built_now(const backend::Reply& reply) {
    const Compiler compiler(runtime_.folder());
    reply.add("version.hiprtc", compiler.version());
    if (!compiler.knows(runtime_.target())) {
      const std::string name = "hiprtc " + compiler.version();
      // Every release knows gfx90a.
      if (compiler.knows("gfx90a")) throw backend::Unsupported(name + " is too old for " + runtime_.target());
      throw backend::Unavailable(name + " crashes on any target: check that it can load libamd_comgr");
    }
    code_object_ = compiler.compile(gpu::embedded_file("kernels.hip"), runtime_.target());
    return code_object_;
  }

  std::string route_;
  Runtime runtime_;
  const gpu::Target* target_;
  std::string code_object_;
  std::exception_ptr refusal_;
};

}  // namespace
}  // namespace fpconform::hip

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::hip::Kernels>;
}
