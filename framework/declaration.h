#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "framework/accumulator.h"

namespace fpconform {

struct Problem;

// Ordered pairs of key and value.
using Properties = std::vector<std::pair<std::string, std::string>>;

// Each of these is a point that the specifications leave open. `any` accepts every way of settling it.
enum class SaturatedInfinity : uint8_t { any, max, nonfinite };
enum class UnrepresentableNan : uint8_t { any, max, signed_max, zero };
enum class NegativeToUnsigned : uint8_t { any, magnitude, smallest, nan };
enum class E8m0Underflow : uint8_t { any, smallest, nan };
enum class E8m0Ties : uint8_t { any, up, even_code };
enum class MinMaxNan : uint8_t { any, propagate, ignore };
enum class MinMaxZero : uint8_t { any, ordered };
enum class ActivationLimit : uint8_t { any, zero, nan };
enum class NonfiniteBlock : uint8_t { any, nan_scale };
enum class ZeroBlock : uint8_t { any, by_rule };
enum class StochasticFraction : uint8_t { any, cut, nearest };
enum class MaskedRow : uint8_t { any, zero, nan };
// IEEE 754 settles these, but a library may document another formula.
enum class AbsZero : uint8_t { any, positive };
enum class ReluLimit : uint8_t { any, zero };
enum class IntermediateRange : uint8_t { limited, unlimited };
// A sum must lie within its accumulator's bound and pass the sharp tests, have the very bits of that unit's
// model, or only lie within the bound.
enum class SumCheck : uint8_t { bounded, bit_exact, worst_case };
// How a sum meets its two scales. With `ratio`, one running sum is rescaled at each change of scale. With
// `after_rounding`, the sum is rounded to the output's format first.
enum class ScaleOrder : uint8_t { product, a_first, b_first, ratio, after_rounding };
enum class BiasOrder : uint8_t { before_rounding, after_rounding };
// Whether the scale rule rceil is taken from the bits, or from an f32 quotient or logarithm.
enum class RceilRoute : uint8_t { exact, f32 };
// For i8, a quantizer clamps at -128 or at -127 and divides the maximum by 127, or divides it by 127.5.
enum class IntegerRange : uint8_t { any, full, symmetric, centered };
// Which values a fused quantizer rounds to the format of x. docs/declarations.md spells them out.
enum class FusedRoundings : uint8_t { any, none, result, each_step, first_step, weight_first };
// Whether RMSNorm takes x + residual as it is, rounded, or rounded everywhere but in the mean of squares.
enum class ResidualSum : uint8_t { any, exact, rounded, exact_mean };
enum class LogSumExp : uint8_t { natural, base_2 };
// Whether a quantizer rounds the scale of the rule amax to the format of x before it stores it.
enum class ScalePrecision : uint8_t { f32, input };

template <>
inline constexpr auto kNames<SaturatedInfinity> = std::array{"any", "max", "nonfinite"};
template <>
inline constexpr auto kNames<UnrepresentableNan> = std::array{"any", "max", "signed-max", "zero"};
template <>
inline constexpr auto kNames<NegativeToUnsigned> = std::array{"any", "magnitude", "smallest", "nan"};
template <>
inline constexpr auto kNames<E8m0Underflow> = std::array{"any", "smallest", "nan"};
template <>
inline constexpr auto kNames<E8m0Ties> = std::array{"any", "up", "even-code"};
template <>
inline constexpr auto kNames<MinMaxNan> = std::array{"any", "propagate", "ignore"};
template <>
inline constexpr auto kNames<MinMaxZero> = std::array{"any", "ordered"};
template <>
inline constexpr auto kNames<ActivationLimit> = std::array{"any", "zero", "nan"};
template <>
inline constexpr auto kNames<NonfiniteBlock> = std::array{"any", "nan-scale"};
template <>
inline constexpr auto kNames<ZeroBlock> = std::array{"any", "by-rule"};
template <>
inline constexpr auto kNames<StochasticFraction> = std::array{"any", "cut", "nearest"};
template <>
inline constexpr auto kNames<MaskedRow> = std::array{"any", "zero", "nan"};
template <>
inline constexpr auto kNames<AbsZero> = std::array{"any", "positive"};
template <>
inline constexpr auto kNames<ReluLimit> = std::array{"any", "zero"};
template <>
inline constexpr auto kNames<IntermediateRange> = std::array{"limited", "unlimited"};
template <>
inline constexpr auto kNames<SumCheck> = std::array{"bounded", "bit-exact", "worst-case"};
template <>
inline constexpr auto kNames<ScaleOrder> =
    std::array{"product", "a-first", "b-first", "ratio", "after-rounding"};
template <>
inline constexpr auto kNames<BiasOrder> = std::array{"before-rounding", "after-rounding"};
template <>
inline constexpr auto kNames<RceilRoute> = std::array{"exact", "f32"};
template <>
inline constexpr auto kNames<IntegerRange> = std::array{"any", "full", "symmetric", "centered"};
template <>
inline constexpr auto kNames<FusedRoundings> =
    std::array{"any", "none", "result", "each-step", "first-step", "weight-first"};
template <>
inline constexpr auto kNames<ResidualSum> = std::array{"any", "exact", "rounded", "exact-mean"};
template <>
inline constexpr auto kNames<LogSumExp> = std::array{"natural", "base-2"};
template <>
inline constexpr auto kNames<ScalePrecision> = std::array{"f32", "input"};

// True if the declaration names `option`, or leaves the point open.
template <class Choice>
constexpr bool allows(Choice declared, Choice option) {
  return declared == Choice::any || declared == option;
}

// What a kernel promises. docs/declarations.md describes each key.
struct Declaration {
  Accumulator accumulator;
  SumCheck sums = SumCheck::bounded;
  const Format* intermediate = &kF32;
  IntermediateRange intermediate_range = IntermediateRange::limited;
  int function_ulps = 16;
  double scale_floor = 0;
  const Format* probabilities = &kF32;
  int probability_scale = 256;
  int stochastic_bits = 8;
  SaturatedInfinity saturated_infinity = SaturatedInfinity::any;
  UnrepresentableNan unrepresentable_nan = UnrepresentableNan::any;
  NegativeToUnsigned negative_to_unsigned = NegativeToUnsigned::any;
  E8m0Underflow e8m0_underflow = E8m0Underflow::any;
  E8m0Ties e8m0_ties = E8m0Ties::any;
  MinMaxNan min_max_nan = MinMaxNan::any;
  MinMaxZero min_max_zero = MinMaxZero::any;
  ActivationLimit activation_limit = ActivationLimit::any;
  NonfiniteBlock nonfinite_block = NonfiniteBlock::any;
  ZeroBlock zero_block = ZeroBlock::any;
  StochasticFraction stochastic_fraction = StochasticFraction::any;
  MaskedRow masked_row = MaskedRow::any;
  AbsZero abs_zero = AbsZero::positive;
  ReluLimit relu_limit = ReluLimit::zero;
  ScaleOrder scale_order = ScaleOrder::product;
  const Format* operands = &kF32;
  const Format* split_sums = &kF32;
  int splits = 16;
  BiasOrder bias = BiasOrder::before_rounding;
  double amax_floor = 0;
  int e4m3fnuz_max = 240;
  RceilRoute rceil = RceilRoute::exact;
  int tanh_ulps = 0;
  int division_ulps = 0;
  double must_catch = 0;
  Rounding integer_rounding = Rounding::nearest_even;
  IntegerRange integer_range = IntegerRange::any;
  FusedRoundings fused_roundings = FusedRoundings::any;
  ResidualSum residual_sum = ResidualSum::any;
  LogSumExp lse = LogSumExp::natural;
  const Format* logits = &kF32;
  const Format* products = &kF32;
  ScalePrecision scale_precision = ScalePrecision::f32;
  // No key sets this. It has a verdict get the sharp tests after all, if the worst case leaves it weak.
  bool sharpens_if_weak = false;
  Properties overrides;  // the user's keys, which also stand over those of a single kernel
  // The last device that was named as the accumulator, such as sm_90, or "".
  std::string device;
  // A device has a unit for each kind of operand. Until for_problem has chosen one, or a unit is named, this
  // holds the keys that change the unit's parameters, and `accumulator` is the unit for FP8.
  std::optional<Properties> changes_to_device_unit;

  // Throws UsageError for an unknown key or value. Naming an accumulator, which is a unit or a device, resets
  // all of its parameters. `like` sets the keys of a preset.
  void set(std::string_view key, std::string_view value);

  // With what one of the backend's kernels declares for itself. How strictly it is judged stays as it is.
  Declaration for_kernel(const Properties& own_keys) const;
  // Where the accumulator is a device's, returns a copy with the unit that takes this problem's operands.
  Declaration for_problem(const Problem& problem) const;

  static std::vector<std::string> keys();
  // Setting them in this order reproduces the declaration. Keys that are newer than the first release are
  // left out at their defaults, so that its reports keep their fingerprints.
  Properties entries() const;
};

}  // namespace fpconform
