#pragma once

// AMD's matrix units add in two stages, with floors at places of their own, so no fused step describes them.

#include "references/units/terms.h"

namespace fpconform {

// Returns the f32 code of the running sum `c` after one step, which takes `count` positions from `first` on.
Code amd_step(const Accumulator& unit, const Products& products, size_t first, int count, Code c,
              bool narrow_operands);

}  // namespace fpconform
