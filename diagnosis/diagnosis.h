#pragma once

#include <span>

#include "engine/run/diagnostics.h"

namespace fpconform {

// Gives each failure among the results its cause, and one failure of each cause its reproducer. No status
// changes.
void diagnose(std::span<Result> results, std::span<const Case> cases, const Subject& subject);

// All of this folder, for the engine.
Diagnostics full_diagnostics();

}  // namespace fpconform
