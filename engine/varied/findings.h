#pragma once

// Sorts the failures of a check into findings, and shrinks and explains one failure of each.

#include "engine/varied/session.h"

namespace fpconform::varied {

enum class Shrinking : uint8_t { off, on };

// Adds causes and reproducers to the attempts' results.
void examine(const std::vector<Attempt*>& attempts, const Session& session, Shrinking shrinking);

}  // namespace fpconform::varied
