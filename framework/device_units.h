#pragma once

// The unit on which a GPU adds up products, for a kernel that does not declare one.

#include <cstdint>
#include <optional>
#include <string_view>

#include "framework/accumulator.h"

namespace fpconform {

struct Problem;

// What decides the unit. `wide` stands for f32 and for integers on both sides, which lose nothing to a narrow
// unit, and for problems without sums of products.
enum class OperandKind : uint8_t { wide, sixteen_bit, fp8, fp4, fp8_attention };

// The wider operand decides, since narrow weights are widened before they meet 16-bit activations.
OperandKind operand_kind(const Problem& problem);

// Nothing if `device`, a target such as sm_90, is not known.
std::optional<Accumulator> device_unit(std::string_view device, OperandKind operands);

}  // namespace fpconform
