#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// One line for each way in which the run falls short of its required targets.
std::vector<std::string> unmet_requirements(const RunReport& report);

ExitCode exit_code_of(const RunReport& report);

// Fills in both, and the time taken, once the results are in.
void conclude(RunReport& report, std::chrono::steady_clock::time_point start);

}  // namespace fpconform
