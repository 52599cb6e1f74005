#pragma once

// One fused step: align some terms, add them exactly, and round the sum.

#include <span>

#include "references/units/terms.h"

namespace fpconform {

// Rounds a value to a multiple of 2^place.
double round_to_place(double value, int place, StepRounding rounding);

// Returns the running sum after one step. It is a value of the unit's format, or NaN. `events` may be null.
double fused_step(const Accumulator& unit, std::span<const StepTerm> products, double running_sum,
                  UnitEvents* events);

}  // namespace fpconform
