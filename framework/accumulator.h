#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "framework/format.h"

namespace fpconform {

// The exact cases need room for a product of small integers and a few neighbours.
inline constexpr int kLeastAccumulatorBits = 7;
inline constexpr int kMostAlignmentBits = 52;
inline constexpr int kMostTermsOfStep = 1024;

// A step may round as a conversion does, or to odd: it truncates, and sets the last bit if that lost
// anything.
enum class StepRounding : uint8_t { nearest_even, nearest_away, toward_zero, up, down, to_odd };
template <>
inline constexpr auto kNames<StepRounding> =
    std::array{"nearest-even", "nearest-away", "toward-zero", "up", "down", "to-odd"};

constexpr bool is_nearest(StepRounding rounding) {
  return rounding == StepRounding::nearest_even || rounding == StepRounding::nearest_away;
}

// Says what becomes of the bits that alignment shifts out of a term. A `floored` term is cut in two's
// complement, and a `rounded` one goes to nearest-even. With `sticky` they set the term's last bit. With
// `shared_sticky` they are dropped, and set one bit below the whole sum's last.
enum class ShiftedOut : uint8_t { dropped, floored, rounded, sticky, shared_sticky };
template <>
inline constexpr auto kNames<ShiftedOut> =
    std::array{"dropped", "floored", "rounded", "sticky", "shared-sticky"};

// Says when the running sum enters a step: as one more term, exactly after the aligned products have been
// added up, or after their sum has been rounded.
enum class Addend : uint8_t { with_products, after_sum, after_rounding };
template <>
inline constexpr auto kNames<Addend> = std::array{"with-products", "after-sum", "after-rounding"};

// Says whether a matmul's c is the running sum of its first step, or is added in f32 after the last.
enum class CEnters : uint8_t { first, last };
template <>
inline constexpr auto kNames<CEnters> = std::array{"first", "last"};

enum class Subnormals : uint8_t { kept, inputs_flushed, results_flushed, flushed };
template <>
inline constexpr auto kNames<Subnormals> = std::array{"kept", "inputs-flushed", "results-flushed", "flushed"};

// Says what a sum beyond the format's range becomes. With `ieee` that depends on the rounding.
enum class StepOverflow : uint8_t { infinity, ieee, saturate };
template <>
inline constexpr auto kNames<StepOverflow> = std::array{"infinity", "ieee", "saturate"};

enum class ZeroOfSum : uint8_t { any, positive, ieee };
template <>
inline constexpr auto kNames<ZeroOfSum> = std::array{"any", "positive", "ieee"};

// Says which block scales the unit applies to its products itself: E8M0 for blocks of 32, or scales of one
// byte for blocks of 16 or 32.
enum class UnitScales : uint8_t { none, mx32, bytes };
template <>
inline constexpr auto kNames<UnitScales> = std::array{"none", "mx32", "bytes"};

enum class RaisedFlags : uint8_t { all, invalid_and_overflow, none };
template <>
inline constexpr auto kNames<RaisedFlags> = std::array{"all", "invalid-and-overflow", "none"};

// Whether one chain of narrow steps can hold products that have different scales.
enum class ScaleBlocks : uint8_t { mixed, separate };
template <>
inline constexpr auto kNames<ScaleBlocks> = std::array{"mixed", "separate"};

// Whether what 16-bit activations are multiplied by is first rounded to their format: a weight or a cache
// entry times its scale, and the probabilities of attention.
enum class Weights : uint8_t { any, exact, rounded };
template <>
inline constexpr auto kNames<Weights> = std::array{"any", "exact", "rounded"};

// Most units take one fused step at a time, as their parameters say. Two of NVIDIA's arrange such steps in
// another way. AMD's add in two stages of their own, and for them the parameters only give the bound.
enum class Engine : uint8_t { fused, nvidia_fp4, via_f16, cdna3, cdna4, rdna4, unknown };

// Holds what comes with a unit's name, and no key changes.
struct UnitDesign {
  Engine engine = Engine::fused;
  // A GPU's kernels may use a more exact unit than the one that is named for them, or plain f32 additions.
  bool is_of_gpu = false;
  // NVIDIA's units round an f16 sum to nearest-even, and write every NaN with all its bits set.
  bool is_nvidia = false;
  bool is_16_bit = false;     // Narrower operands are widened to f16, which makes their subnormals normal.
  int least_exponent = -900;  // The unit aligns to no lower exponent, however small the terms are.

  bool operator==(const UnitDesign&) const = default;
};

// How a kernel adds up products. docs/bounds.md derives the error bound from these parameters, and
// references/units/unit.h computes the very bits.
struct Accumulator {
  std::string name = "fp32";
  int terms = 1;           // products that one step adds to the running sum
  int alignment_bits = 0;  // bits kept below a step's largest exponent; 0 if all are, as in an IEEE addition
  int result_bits = 23;    // fraction bits of a step's result
  const Format* format = &kF32;  // the running sum's range
  StepRounding rounding = StepRounding::nearest_even;
  int64_t promote_every = 0;  // terms after which the running sum moves to f32; 0 for never
  ScaleBlocks scale_blocks = ScaleBlocks::mixed;
  Weights weights = Weights::any;
  ShiftedOut shifted_out = ShiftedOut::dropped;
  Addend addend = Addend::with_products;
  CEnters c = CEnters::first;
  Subnormals subnormals = Subnormals::kept;
  StepOverflow overflow = StepOverflow::infinity;
  ZeroOfSum zero = ZeroOfSum::any;
  UnitScales scales = UnitScales::none;
  RaisedFlags flags = RaisedFlags::all;
  UnitDesign design;

  bool operator==(const Accumulator&) const = default;

  bool aligns() const { return alignment_bits != 0; }
  int step_bits() const { return std::min(result_bits, format->fraction_bits); }
  // The fraction bits that survive every part of a step.
  int exact_bits() const { return aligns() ? std::min(alignment_bits, step_bits()) : step_bits(); }
  int roundings_of_step() const { return addend == Addend::after_rounding ? 2 : 1; }
  bool flushes_inputs() const {
    return subnormals == Subnormals::inputs_flushed || subnormals == Subnormals::flushed;
  }
  bool flushes_results() const {
    return subnormals == Subnormals::results_flushed || subnormals == Subnormals::flushed;
  }
  // Returns true if a sum beyond the format's range can become the largest finite value.
  bool may_saturate() const {
    return overflow == StepOverflow::saturate || (overflow == StepOverflow::ieee && !is_nearest(rounding));
  }
  bool applies_scales(const Format& scale, int64_t width) const;

  // Changes the running sum's format, and with it the rounding where the design ties the two.
  void hold_sum_in(const Format& sum);
};

std::span<const Accumulator> known_accumulators();

// NAME, or NAME:TERMS for a sum that is promoted every TERMS terms.
Accumulator parse_accumulator(std::string_view text);

}  // namespace fpconform
