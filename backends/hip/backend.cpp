#include <exception>
#include <optional>

#include "backends/gpu/embedded.h"
#include "backends/gpu/launch.h"
#include "backends/hip/compiler.h"
#include "backends/hip/hipblaslt.h"
#include "backends/hip/runtime.h"

namespace fpconform::hip {
namespace {

std::string checked(const std::string& route) {
  if (route.empty() || route == "aot" || route == "rtc" || route == "hipblaslt") return route;
  throw backend::Unsupported("no route '" + route + "': use hip, hip:aot, hip:rtc or hip:hipblaslt");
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
      HipblasLt::list_if_found(runtime_, reply);
      return;
    }
    reply.add("evidence", "hardware");
    runtime_.describe(reply);
    gpu::describe_device(*target_, runtime_.target(), runtime_.device_name(), reply);
    if (route_ == "hipblaslt") {
      refusal_ = backend::refusal_of(reply, [&] { library_.emplace(runtime_, *target_, reply); });
      return;
    }
    refusal_ = backend::refusal_of(reply, [&] {
      runtime_.load(route_ == "aot" ? built_ahead(reply) : built_now(reply));
      if (runtime_.is_strict()) leave_out_missing_kernels(reply);
    });
    gpu::describe_kernels(*target_, reply);
  }

  void run(const backend::Call& call, const backend::Reply& reply) {
    if (refusal_) std::rethrow_exception(refusal_);
    if (library_) return library_->run(call, reply);
    gpu::run_kernels(*target_, runtime_, call, reply);
  }

 private:
  // The source leaves out what the compiler withholds from the strict instruction set.
  void leave_out_missing_kernels(const backend::Reply& reply) {
    gpu::Target& reduced = reduced_.emplace(*target_);
    target_ = &reduced;
    const auto is_missing = [&](const std::string& kernel) {
      if (runtime_.has_kernel(kernel)) return false;
      reply.add("note",
                runtime_.instruction_set() + " lacks the instructions of " + kernel + ", which is left out.");
      return true;
    };
    std::erase_if(reduced.instructions, [&](const gpu::MatrixInstruction& instruction) {
      return is_missing(std::string(instruction.kernel) + (instruction.scale_block == 0 ? "_fp8_fp8" : ""));
    });
    reduced.mx_quantizer = !is_missing("quantize_mx");
  }

  std::string_view built_ahead(const backend::Reply& reply) const {
    const std::string_view version = gpu::embedded_file("clang-version");
    if (version.empty())
      throw backend::Unavailable(
          "this build found no clang for AMD GPUs: build again with one, or use hip:rtc");
    reply.add("version.clang", std::string(version));
    std::string_view code = gpu::embedded_file(runtime_.instruction_set() + ".co");
    if (code.empty()) code = gpu::embedded_file(runtime_.target() + ".co");
    if (code.empty())
      throw backend::Unsupported("clang " + std::string(version) + " is too old for " + runtime_.target());
    return code;
  }

  std::string_view built_now(const backend::Reply& reply) {
    const Compiler compiler(runtime_.folder());
    reply.add("version.hiprtc", compiler.version());
    if (!compiler.knows(runtime_.instruction_set())) {
      const std::string name = "hiprtc " + compiler.version();
      // Every release knows gfx90a.
      if (compiler.knows("gfx90a"))
        throw backend::Unsupported(name + " is too old for " + runtime_.instruction_set());
      throw backend::Unavailable(name + " crashes on any target: check that it can load libamd_comgr");
    }
    code_object_ = compiler.compile(gpu::embedded_file("kernels.hip"), runtime_.instruction_set());
    return code_object_;
  }

  std::string route_;
  Runtime runtime_;
  const gpu::Target* target_;
  std::optional<gpu::Target> reduced_;
  std::string code_object_;
  std::optional<HipblasLt> library_;
  std::exception_ptr refusal_;
};

}  // namespace
}  // namespace fpconform::hip

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::hip::Kernels>;
}
