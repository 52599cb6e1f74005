#pragma once

#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// One line for each way in which the run falls short of its required targets.
std::vector<std::string> unmet_requirements(const RunReport& report);

ExitCode exit_code_of(const RunReport& report);

}  // namespace fpconform
