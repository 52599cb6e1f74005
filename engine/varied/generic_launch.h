#pragma once

// Launches a C++ kernel on a case's tensors, which lie in memory as the case says.

#include "engine/varied/generic_inputs.h"
#include "framework/execution/staging.h"

namespace fpconform::varied {

// Returns the places in memory that the user has allowed for a tensor.
Edits layouts_for(const GenericTensor& tensor);

// Returns the first launch, and some of those whose outputs differ from it. A launch that gave no outputs is
// the last.
std::vector<Observation> launches_on(Executor& executor, const GenericInputs& inputs, const Case& test);

}  // namespace fpconform::varied
