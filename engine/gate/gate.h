#pragma once

// What a green result requires. Every front end takes its verdict from here.

#include <chrono>
#include <string>
#include <vector>

#include "framework/result.h"

namespace fpconform {

ExitCode exit_code_of(const RunReport& report);
// Returns the exit code of a comparison that found no regression, given its new run.
ExitCode exit_code_apart_from_cases(const RunReport& report);
// Returns the status of a report's only result, or `fail` if the gate refuses the report for another reason.
Status status_of_lone_result(const RunReport& report);

std::vector<std::string> targets_of_variable();

// Adds these, and those of FPCONFORM_REQUIRE_TARGET that no test runner has taken over.
void require_targets(RunReport& report, const std::vector<std::string>& targets);

// A test runner undertakes to hold all verdicts of this process to these targets together, so that no single
// call is held to them. Returns those of the runner before it.
std::vector<std::string> take_over_targets(std::vector<std::string> targets);

// Fills in what is unmet and the exit code, from the results alone.
void decide(RunReport& report);

// Notes when and where the run starts, and what it requires.
void note_start(RunReport& report, const std::vector<std::string>& required_targets);

// Decides, and notes the time taken.
void conclude(RunReport& report, std::chrono::steady_clock::time_point start);

}  // namespace fpconform
