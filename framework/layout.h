#pragma once

// Between a tensor's dense codes and the bytes of its layout.

#include "framework/tensor.h"

namespace fpconform {

int64_t laid_out_bytes(const TensorSpec& spec);

// Places that hold no element get the code `unused`.
std::vector<std::byte> laid_out(const Tensor& tensor, Code unused);

// From laid_out_bytes(spec) bytes. The result is dense.
Tensor from_layout(const TensorSpec& spec, std::span<const std::byte> bytes);

}  // namespace fpconform
