#pragma once

// Bit-exact models of the matrix units. docs/units.md says what each one rests on.

#include <cstdint>
#include <span>
#include <string_view>

#include "framework/format.h"

namespace fpconform {

enum class Engine : uint8_t { nvidia, via_f16, cdna3, cdna4, rdna4 };

struct MatrixUnit {
  std::string_view name;  // that of its accumulator
  Engine engine;
  int terms;  // of one block of 8-bit operands; for a 16-bit unit, of 16-bit ones
  int alignment_bits;
  int result_bits;
  bool is_16_bit = false;     // narrower operands are widened to f16
  bool takes_scales = false;  // it applies E8M0 scales of blocks of 32 itself
};

std::span<const MatrixUnit> matrix_units();
// Null if that accumulator has no model.
const MatrixUnit* find_unit(std::string_view accumulator);

struct UnitOperand {
  const Format* format;
  std::span<const double> elements;
  std::span<const double> scales;  // one for each element; empty without
};

// c plus the inner product, as a chain of the unit's instructions gives it. `sum` is f32, or f16 on NVIDIA's
// units.
Code run_unit(const MatrixUnit& unit, const UnitOperand& a, const UnitOperand& b, Code c, const Format& sum);

}  // namespace fpconform
