#pragma once

#include <array>
#include <cstdint>

#include "framework/activations.h"
#include "framework/format.h"

namespace fpconform {

// How a sum meets its two scales. With `ratio`, one running sum is rescaled at each change of scale. With
// `after_rounding`, the sum is rounded to the output's format first.
enum class ScaleOrder : uint8_t { product, a_first, b_first, ratio, after_rounding };
template <>
inline constexpr auto kNames<ScaleOrder> =
    std::array{"product", "a-first", "b-first", "ratio", "after-rounding"};

enum class BiasOrder : uint8_t { before_rounding, after_rounding };
template <>
inline constexpr auto kNames<BiasOrder> = std::array{"before-rounding", "after-rounding"};

// The keys that say what a matrix product rounds outside its accumulator. Attention's two products follow
// them too.
struct MatmulKeys {
  const Format* operands = &kF32;
  const Format* products = &kF32;
  ScaleOrder scale_order = ScaleOrder::product;
  const Format* split_sums = &kF32;
  int splits = 16;
  BiasOrder bias = BiasOrder::before_rounding;
  Activations activations;  // Attention has none.
};

}  // namespace fpconform
