#pragma once

// Finds the sizes at which a failed case turns from passing to failing.

#include "diagnosis/rerun.h"

namespace fpconform {

// Runs the case's generator at other extents, one axis at a time, and finds the nearest at which it passes. A
// border counts only if other seeds agree, since a rare fault comes and goes with the data.
std::vector<Onset> onsets_of(Rerun& rerun);

}  // namespace fpconform
