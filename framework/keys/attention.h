#pragma once

#include <array>
#include <cstdint>

#include "framework/format.h"

namespace fpconform {

enum class MaskedRow : uint8_t { any, zero, nan };
template <>
inline constexpr auto kNames<MaskedRow> = std::array{"any", "zero", "nan"};

enum class LogSumExp : uint8_t { natural, base_2 };
template <>
inline constexpr auto kNames<LogSumExp> = std::array{"natural", "base-2"};

// The keys that say how attention computes its softmax.
struct AttentionKeys {
  const Format* logits = &kF32;
  const Format* probabilities = &kF32;
  int probability_scale = 256;
  MaskedRow masked_row = MaskedRow::any;
  LogSumExp lse = LogSumExp::natural;
};

}  // namespace fpconform
