#pragma once

#include <array>
#include <cstdint>

#include "framework/format.h"

namespace fpconform {

// Whether a quantizer rounds the scale of the rule amax to the format of x before it stores it.
enum class ScalePrecision : uint8_t { f32, input };
template <>
inline constexpr auto kNames<ScalePrecision> = std::array{"f32", "input"};

// Whether the scale rule rceil is taken from the bits, or from an f32 quotient or logarithm.
enum class RceilRoute : uint8_t { exact, f32 };
template <>
inline constexpr auto kNames<RceilRoute> = std::array{"exact", "f32"};

enum class NonfiniteBlock : uint8_t { any, nan_scale };
template <>
inline constexpr auto kNames<NonfiniteBlock> = std::array{"any", "nan-scale"};

enum class ZeroBlock : uint8_t { any, by_rule };
template <>
inline constexpr auto kNames<ZeroBlock> = std::array{"any", "by-rule"};

// For i8, a quantizer clamps at -128 or at -127 and divides the maximum by 127, or divides it by 127.5.
enum class IntegerRange : uint8_t { any, full, symmetric, centered };
template <>
inline constexpr auto kNames<IntegerRange> = std::array{"any", "full", "symmetric", "centered"};

// Which values a fused quantizer rounds to the format of x. docs/declarations.md spells them out.
enum class FusedRoundings : uint8_t { any, none, result, each_step, first_step, weight_first };
template <>
inline constexpr auto kNames<FusedRoundings> =
    std::array{"any", "none", "result", "each-step", "first-step", "weight-first"};

// Whether RMSNorm takes x + residual as it is, rounded, or rounded everywhere but in the mean of squares.
enum class ResidualSum : uint8_t { any, exact, rounded, exact_mean };
template <>
inline constexpr auto kNames<ResidualSum> = std::array{"any", "exact", "rounded", "exact-mean"};

// The keys that say how a quantizer chooses its scales and rounds its elements.
struct QuantizerKeys {
  double scale_floor = 0;
  double amax_floor = 0;
  ScalePrecision scale_precision = ScalePrecision::f32;
  RceilRoute rceil = RceilRoute::exact;
  int e4m3fnuz_max = 240;
  NonfiniteBlock nonfinite_block = NonfiniteBlock::any;
  ZeroBlock zero_block = ZeroBlock::any;
  Rounding integer_rounding = Rounding::nearest_even;
  IntegerRange integer_range = IntegerRange::any;
  FusedRoundings fused_roundings = FusedRoundings::any;
  ResidualSum residual_sum = ResidualSum::any;
};

}  // namespace fpconform
