#pragma once

// The cases of one instruction and of a few in a chain. They aim at the decisions of the declared unit.

#include "cases/matmul/maker.h"

namespace fpconform {

// Adds them to a family whose operands are floats, and whose output is wide enough to show a step's rounding.
void add_instruction_cases(const MatmulFamily& family);

}  // namespace fpconform
