#pragma once

// Bit-exact models of the matrix units. docs/evidence.md says what each one rests on.

#include <cstdint>
#include <span>
#include <string_view>

#include "framework/accumulator.h"

namespace fpconform {

enum class Engine : uint8_t { nvidia, nvidia_fp4, via_f16, cdna3, cdna4, rdna4 };

struct MatrixUnit {
  std::string_view name;  // that of its accumulator
  Engine engine;
  int terms;  // the products of one step: of 8-bit operands, or in a 16-bit unit of 16-bit ones
  int alignment_bits;
  int result_bits;
  bool is_16_bit = false;     // narrower operands are widened to f16
  bool takes_scales = false;  // it applies E8M0 scales of blocks of 32 itself
  int least_exponent = -900;  // it aligns to no lower exponent, however small the terms are

  // Returns true if lanes::run_narrow_chain gives its bits for finite operands of these formats.
  bool runs_in_lanes(const Format& a, const Format& b, const Format& sum) const;
  // The FP4 instructions also take blocks of 16, and UE4M3 scales.
  bool applies_scales(const Format& scale, int64_t width) const;
};

std::span<const MatrixUnit> matrix_units();
// Returns null if that accumulator has no model.
const MatrixUnit* find_unit(std::string_view accumulator);
// Returns null if the accumulator has no model, or has changed that unit's parameters.
const MatrixUnit* model_of(const Accumulator& accumulator);
// Returns the promotion interval, or 0 if it is the one that comes with a unit's name, which lies within the
// unit.
int64_t interval_outside_unit(const Accumulator& accumulator);

struct UnitOperand {
  const Format* format;
  std::span<const double> elements;
  std::span<const double> scales;  // one for each element, or none at all
  const Format* scale_format = &kE8m0;
};

// Returns c plus the inner product, as a chain of the unit's instructions gives it. `sum` is f32, or f16 on
// NVIDIA's units.
Code run_unit(const MatrixUnit& unit, const UnitOperand& a, const UnitOperand& b, Code c, const Format& sum);

}  // namespace fpconform
