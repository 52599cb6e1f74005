#pragma once

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// One line for each way in which the run falls short of its required targets. A shard need not hold
// the passes that they need.
std::vector<std::string> unmet_requirements(const RunReport& report);

}  // namespace fpconform
