#pragma once

// The result of a call whose reference is a C++ loop that is generic in its number type.

#include "engine/embedding.h"
#include "references/replay/number_trial.h"

namespace fpconform {

// This is call_with_reference, which also refuses what only the record of a PyTorch reference can follow.
LoneCall call_with_generic_reference(const Properties& settings, const Syntax& syntax);

// `call` is call_with_generic_reference(settings, ...). A failure names the least further setting under which
// the outputs pass, if there is one. Throws UsageError.
Result result_of_generic_reference(const Outputs& got, const NumberReference& reference, const LoneCall& call,
                                   const Properties& settings);

}  // namespace fpconform
