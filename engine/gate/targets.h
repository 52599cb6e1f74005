#pragma once

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// A backend's name can be required too, since several backends share the target "cpu".
bool provides(const BackendInfo& backend, const std::string& target);

// One line for each way in which the run falls short of its required targets. A shard need not hold
// the passes that they need.
std::vector<std::string> unmet_requirements(const RunReport& report);

}  // namespace fpconform
