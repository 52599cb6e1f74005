#pragma once

// The value of the key `activations`, which says how a matmul quantizes its operand `a` before it multiplies.

#include <cstdint>
#include <string>
#include <string_view>

#include "framework/problem.h"

namespace fpconform {

// Says which elements share a scale. With `as_b`, they are those of one row that meet one block of B.
enum class ActivationBlocks : uint8_t { sized, row, tensor, as_b };

struct Activations {
  const Format* format = nullptr;  // It is null if the kernel takes `a` as it is.
  ActivationBlocks blocks = ActivationBlocks::sized;
  Block block;
  const Format* scale = &kF32;
  ScaleRule rule = ScaleRule::amax;
  // If this is set, the elements are divided by the f32 scale, and only the sums meet the rounded one.
  bool rounds_scale_last = false;

  // Reads "none" or FORMAT:BLOCK[:SCALE][:RULE][:rounded-last]. Throws UsageError.
  static Activations from_text(std::string_view text);
  std::string text() const;

  // Returns true if the kernel quantizes this problem's `a`.
  bool apply_to(const Problem& problem) const { return format != nullptr && obstacle_in(problem).empty(); }
  // Says why a declared quantization has nothing to work on in this problem. It returns "" if it has.
  std::string obstacle_in(const Problem& problem) const;
  // Returns true if a row's scale depends on other rows.
  bool span_rows() const {
    return format != nullptr && (blocks == ActivationBlocks::tensor || block.rows > 1);
  }

  bool operator==(const Activations& other) const { return text() == other.text(); }
};

}  // namespace fpconform
