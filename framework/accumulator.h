#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "framework/format.h"

namespace fpconform {

// The exact cases need room for a product of small integers and a few neighbours.
inline constexpr int kLeastAccumulatorBits = 7;

// Whether one chain of narrow steps can hold products that have different scales.
enum class ScaleBlocks : uint8_t { mixed, separate };
template <>
inline constexpr auto kNames<ScaleBlocks> = std::array{"mixed", "separate"};

// Whether what 16-bit activations are multiplied by is first rounded to their format: a weight or a cache
// entry times its scale, and the probabilities of attention.
enum class Weights : uint8_t { any, exact, rounded };
template <>
inline constexpr auto kNames<Weights> = std::array{"any", "exact", "rounded"};

// How a kernel adds up products. docs/bounds.md derives the error bound from these parameters.
struct Accumulator {
  std::string name = "fp32";
  int terms = 1;           // products that one step adds to the running sum
  int alignment_bits = 0;  // bits kept below a step's largest exponent; 0 if all are, as in an IEEE addition
  int result_bits = 23;    // fraction bits of a step's result
  const Format* format = &kF32;  // the running sum's range
  Rounding rounding = Rounding::nearest_even;
  int64_t promote_every = 0;  // terms after which the running sum moves to f32; 0 for never
  ScaleBlocks scale_blocks = ScaleBlocks::mixed;
  Weights weights = Weights::any;

  bool aligns() const { return alignment_bits != 0; }
  int step_bits() const { return std::min(result_bits, format->fraction_bits); }
  // The fraction bits that survive every part of a step.
  int exact_bits() const { return aligns() ? std::min(alignment_bits, step_bits()) : step_bits(); }
};

// The most accurate come first.
std::span<const Accumulator> known_accumulators();

// NAME, or NAME:TERMS for a sum that is promoted every TERMS terms.
Accumulator parse_accumulator(std::string_view text);

}  // namespace fpconform
