#pragma once

// Chooses a tier's cases: sizes along each axis, and hazards crossed with classes of shapes and with options.
// Only running a shape shows whether it is legal and what it costs, so the plan runs its own cases.

#include "engine/varied/session.h"

namespace fpconform::varied {

// Returns a note for each axis that the tier had no time to try in full.
std::vector<std::string> run_plan(Session& session, Tier tier);

}  // namespace fpconform::varied
