#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

// One line for each way in which the run falls short of its required targets. A shard need not hold
// the passes that they need.
std::vector<std::string> unmet_requirements(const RunReport& report);

ExitCode exit_code_of(const RunReport& report);

// Notes when and where the run starts.
void note_start(RunReport& report);

// Fills in what is unmet, the exit code and the time taken, once the results are in.
void conclude(RunReport& report, std::chrono::steady_clock::time_point start);

}  // namespace fpconform
