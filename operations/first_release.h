#pragma once

// A backend ignores what it does not know. So that a right one never fails for that, it gets nothing that is
// newer than the first release unless it says that it understands it.

#include <optional>
#include <string>

#include "framework/limits.h"

namespace fpconform {

bool knows_operation(const Limits& limits, std::string_view operation);

// The first operation, tensor, attribute, format or form of the problem that the backend may not know.
std::optional<std::string> first_unknown_word(const Limits& limits, const Problem& problem);

}  // namespace fpconform
