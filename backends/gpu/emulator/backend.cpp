// The backends hip-emulated and cuda-emulated. The build defines FPCONFORM_VENDOR.

#include <optional>

#include "backends/gpu/emulator/emulated_device.h"
#include "backends/gpu/launch.h"

namespace fpconform::gpu::emulator {
namespace {

constexpr Vendor kVendor = Vendor::FPCONFORM_VENDOR;

class Kernels {
 public:
  Kernels(const std::string& name, int32_t device, const backend::Reply& reply)
      : target_(find_target(kVendor, name)) {
    backend::require_only_device(device, "the emulator", reply);
    if (name.empty()) {
      for (const Target& target : targets()) {
        if (target.vendor == kVendor) reply.add("route", std::string(target.names.front()));
      }
      return;
    }
    if (target_ == nullptr)
      throw backend::Unsupported("unknown target '" + name + "': use one of " + target_names(kVendor));
    device_.emplace(*target_);
    reply.add("evidence", "emulated");
    describe_device(*target_, name, "a model on the processor", reply);
    describe_kernels(*target_, reply);
  }

  void run(const backend::Call& call, const backend::Reply& reply) {
    if (!device_) throw backend::Unsupported("no target was named");
    backend::decline_if_large(call, "the emulator");
    run_kernels(*target_, *device_, call, reply);
  }

 private:
  const Target* target_;
  std::optional<EmulatedDevice> device_;
};

}  // namespace
}  // namespace fpconform::gpu::emulator

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::gpu::emulator::Kernels>;
}
