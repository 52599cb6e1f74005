#pragma once

#include <map>
#include <memory>
#include <string>

#include "backends/gpu/device.h"
#include "backends/gpu/targets.h"

namespace fpconform::gpu::emulator {

struct Kernel {
  size_t argument_bytes;
  void (*run_lane)(const void* arguments);
};

// Each build of the kernel source lists its kernels when the library is loaded.
bool list_kernel(const char* target, const char* name, Kernel kernel) noexcept;

// Its memory is apart from the problem's, so whatever the host code does not copy is missing.
class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(const Target& target) : target_(target.names.front()) {}

  std::byte* allocate(size_t bytes) override;
  void release(std::byte* memory) noexcept override;
  void upload(std::byte* to, const void* from, size_t bytes) override;
  void download(void* to, const std::byte* from, size_t bytes) override;
  void launch(const std::string& kernel, uint32_t groups, uint32_t threads,
              std::span<const std::byte> arguments) override;

  // Throws unless these bytes lie within one allocation.
  void check_range(const void* first, size_t bytes) const;

 private:
  std::string target_;
  std::map<const std::byte*, size_t> allocations_;
};

}  // namespace fpconform::gpu::emulator
