#pragma once

// Between a tensor's dense codes and the memory of its layout.

#include <optional>

#include "framework/tensor.h"

namespace fpconform {

// True if the layout can hold a tensor of this format and rank.
bool suits(Layout layout, const TensorSpec& spec);

// The layouts of the scales and of the zero points that go with weights in words. Dense for other layouts.
struct CompanionLayouts {
  Layout scales = Layout::dense;
  Layout zeros = Layout::dense;
};
CompanionLayouts companions_of(Layout weights);

// The dense tensor whose bytes the layout is: [K/8, N] of i32 for GPTQ's weights.
TensorSpec storage_of(const TensorSpec& spec);
int64_t laid_out_bytes(const TensorSpec& spec);

// Where padding is not zero by contract, it gets the code `unspecified`.
Tensor laid_out(const Tensor& tensor, Code unspecified);

// The code of the storage that holds `code` in each of its places.
Code storage_filled_with(const TensorSpec& spec, Code code);

// From at least laid_out_bytes(spec) bytes. The result is dense.
Tensor from_layout(const TensorSpec& spec, std::span<const std::byte> bytes);

// GPTQ's first format stores each zero point less 1, so the least one becomes all ones. Returns the zero
// points as a kernel sees them that adds 1 and does not wrap, as i32, or nothing if that changes none of
// them.
std::optional<Tensor> unwrapped_gptq_zeros(const Tensor& zeros);

// The first element of `storage` that is padding, must be zero and is not.
std::optional<int64_t> first_dirty_padding(const TensorSpec& spec, const Tensor& storage);

}  // namespace fpconform
