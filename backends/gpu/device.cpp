#include "backends/gpu/device.h"

namespace fpconform::gpu {
namespace {

size_t total_bytes(std::span<const fpconform_tensor> tensors) {
  size_t bytes = 0;
  for (const fpconform_tensor& tensor : tensors) bytes += tensor.allocation_bytes;
  return bytes;
}

}  // namespace

// Allocations are multiples of 256 bytes, so laying them end to end keeps each one aligned.
DeviceCopy::DeviceCopy(Device& device, const backend::Call& call)
    : device_(device), tensors_(call.tensors()), buffer_(device, total_bytes(tensors_)) {
  std::byte* next = buffer_.data();
  for (const fpconform_tensor& tensor : tensors_) {
    device_.upload(next, tensor.allocation, tensor.allocation_bytes);
    next += tensor.allocation_bytes;
  }
}

std::byte* DeviceCopy::address(std::string_view name) const {
  std::byte* next = buffer_.data();
  for (const fpconform_tensor& tensor : tensors_) {
    if (tensor.name == name)
      return next + (static_cast<std::byte*>(tensor.data) - static_cast<std::byte*>(tensor.allocation));
    next += tensor.allocation_bytes;
  }
  return nullptr;
}

void DeviceCopy::copy_back() const {
  const std::byte* next = buffer_.data();
  for (const fpconform_tensor& tensor : tensors_) {
    device_.download(tensor.allocation, next, tensor.allocation_bytes);
    next += tensor.allocation_bytes;
  }
}

}  // namespace fpconform::gpu
