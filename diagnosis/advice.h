#pragma once

// Presets and keys of a declaration under which failed outputs would be right.

#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

// What is worth trying, the most telling first. The key of a preset is "like".
Properties declarations_to_try(const Problem& problem, const Outputs& outputs, const Declaration& declared);

// True also for a preset that names their format.
bool is_about_probabilities(const Properties::value_type& candidate);

enum class WeakVerdict : uint8_t { fails, passes };

// Those under which the outputs pass. Those that pass only barely come last.
Properties declarations_that_pass(const Properties& candidates, const Problem& problem, Outputs& outputs,
                                  const Declaration& declared, WeakVerdict weak = WeakVerdict::fails);

// The few that a reader needs: one value of each key, but several accumulators and presets.
Properties most_telling(const Properties& passing, size_t most_keys = 3, size_t most_presets = 3);

}  // namespace fpconform
