#pragma once

#include <array>
#include <cstdint>

#include "framework/format.h"

namespace fpconform {

enum class IntermediateRange : uint8_t { limited, unlimited };
template <>
inline constexpr auto kNames<IntermediateRange> = std::array{"limited", "unlimited"};

enum class MinMaxNan : uint8_t { any, propagate, ignore };
template <>
inline constexpr auto kNames<MinMaxNan> = std::array{"any", "propagate", "ignore"};

enum class MinMaxZero : uint8_t { any, ordered };
template <>
inline constexpr auto kNames<MinMaxZero> = std::array{"any", "ordered"};

enum class ActivationLimit : uint8_t { any, zero, nan };
template <>
inline constexpr auto kNames<ActivationLimit> = std::array{"any", "zero", "nan"};

// IEEE 754 settles the sign of abs(0) and the value of relu(-inf), but a library may document another
// formula.
enum class AbsZero : uint8_t { any, positive };
template <>
inline constexpr auto kNames<AbsZero> = std::array{"any", "positive"};

enum class ReluLimit : uint8_t { any, zero };
template <>
inline constexpr auto kNames<ReluLimit> = std::array{"any", "zero"};

// The keys that say how a kernel computes with single values, alone or inside another operation.
struct ElementwiseKeys {
  const Format* intermediate = &kF32;
  IntermediateRange intermediate_range = IntermediateRange::limited;
  int function_ulps = 16;
  int tanh_ulps = 0;
  int division_ulps = 0;
  MinMaxNan min_max_nan = MinMaxNan::any;
  MinMaxZero min_max_zero = MinMaxZero::any;
  ActivationLimit activation_limit = ActivationLimit::any;
  AbsZero abs_zero = AbsZero::positive;
  ReluLimit relu_limit = ReluLimit::zero;
};

}  // namespace fpconform
