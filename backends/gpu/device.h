#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "backends/support/call.h"

namespace fpconform::gpu {

// What HIP, CUDA and the emulator each provide. Every method waits for the device, and throws if it failed.
class Device {
 public:
  virtual ~Device() = default;

  // Aligned to 256 bytes.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void release(std::byte* memory) noexcept = 0;
  virtual void upload(std::byte* to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const std::byte* from, size_t bytes) = 0;
  virtual void launch(const std::string& kernel, uint32_t groups, uint32_t threads,
                      std::span<const std::byte> arguments) = 0;
};

// The case is then skipped, as one is that the host has no room for.
[[noreturn]] inline void throw_out_of_memory(size_t bytes) {
  throw backend::Unavailable("the device has no room for the " + std::to_string((bytes >> 20) + 1) +
                             " MiB that it needs");
}

class Buffer {
 public:
  Buffer(Device& device, size_t bytes) : device_(device), data_(device.allocate(bytes)) {}
  Buffer(Device& device, std::span<const std::byte> contents) : Buffer(device, contents.size()) {
    device.upload(data_, contents.data(), contents.size());
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { device_.release(data_); }

  std::byte* data() const { return data_; }

 private:
  Device& device_;
  std::byte* data_;
};

// A problem's tensors on the device, whole: guard zones and padding go there and come back too.
class DeviceCopy {
 public:
  DeviceCopy(Device& device, const backend::Call& call);

  // The first element of a tensor, or null if the problem has none of that name.
  std::byte* address(std::string_view name) const;
  void copy_back() const;

 private:
  Device& device_;
  std::span<const fpconform_tensor> tensors_;
  Buffer buffer_;
};

}  // namespace fpconform::gpu
