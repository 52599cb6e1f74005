#include "backends/gpu/emulator/emulated_device.h"

#include <cstring>
#include <new>
#include <stdexcept>

#include "backends/cpu/parallel.h"
#include "backends/gpu/emulator/wave.h"

namespace fpconform::gpu::emulator {
namespace {

constexpr std::align_val_t kAlignment{256};
constexpr int kStaleByte = 0xA5;

std::map<std::pair<std::string, std::string>, Kernel>& kernels() {
  static std::map<std::pair<std::string, std::string>, Kernel> listed;
  return listed;
}

}  // namespace

bool list_kernel(const char* target, const char* name, Kernel kernel) noexcept {
  return kernels().try_emplace({target, name}, kernel).second;
}

std::byte* EmulatedDevice::allocate(size_t bytes) {
  auto* const memory = static_cast<std::byte*>(::operator new(bytes, kAlignment));
  std::memset(memory, kStaleByte, bytes);
  allocations_[memory] = bytes;
  return memory;
}

void EmulatedDevice::release(std::byte* memory) noexcept {
  allocations_.erase(memory);
  ::operator delete(memory, kAlignment);
}

void EmulatedDevice::check_range(const void* first, size_t bytes) const {
  const auto* const start = static_cast<const std::byte*>(first);
  const auto above = allocations_.upper_bound(start);
  if (above == allocations_.begin() || start + bytes > std::prev(above)->first + std::prev(above)->second)
    throw std::runtime_error("an access lies outside the device's memory");
}

void EmulatedDevice::upload(std::byte* to, const void* from, size_t bytes) {
  check_range(to, bytes);
  std::memcpy(to, from, bytes);
}

void EmulatedDevice::download(void* to, const std::byte* from, size_t bytes) {
  check_range(from, bytes);
  std::memcpy(to, from, bytes);
}

void EmulatedDevice::launch(const std::string& kernel, uint32_t groups, uint32_t threads,
                            std::span<const std::byte> arguments) {
  const auto found = kernels().find({target_, kernel});
  if (found == kernels().end()) throw std::runtime_error(target_ + " has no kernel " + kernel);
  if (arguments.size() != found->second.argument_bytes)
    throw std::runtime_error(kernel + " got an argument block of the wrong size");
  constexpr int64_t kGroupCost = 2048;
  cpu::parallel_for(groups, kGroupCost, [&](int64_t first, int64_t end) {
    const std::function<void()> lane = [&] { found->second.run_lane(arguments.data()); };
    for (int64_t group = first; group < end; ++group)
      run_group(static_cast<int>(group), static_cast<int>(threads), lane);
  });
}

}  // namespace fpconform::gpu::emulator
