#pragma once

// The result of a call that is judged by a user's own reference.

#include "engine/embedding.h"
#include "references/replay/replayed_call.h"

namespace fpconform {

// Reads the settings of such a call. Throws UsageError for one that has no meaning beside a reference.
LoneCall call_with_reference(const Properties& settings, const Syntax& syntax);

// Returns the result, which a front end may explain before it goes through the gate.
Result result_of_replays(ReplayedCall& replayed, const LoneCall& call);

}  // namespace fpconform
