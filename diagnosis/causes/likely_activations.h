#pragma once

#include <string>
#include <vector>

#include "framework/activations.h"

namespace fpconform::causes {

// Returns the ways in which libraries quantize the activations of such a matmul, the most common first. Both
// the cause and the advice are sought among them.
std::vector<Activations> likely_activations(const Problem& problem);

// Returns the text of the cause for this value of the key. It names the preset, if there is one.
std::string sentence_on_activations(const std::string& value);

}  // namespace fpconform::causes
