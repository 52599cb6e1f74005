#pragma once

// The commands that end in reports.

#include <atomic>
#include <string>

#include "cli/arguments.h"

namespace fpconform {

// An error stops nothing, so that reports are still written.
void print(const std::string& text);
// The exit code, given how printing went.
ExitCode after_printing(ExitCode code);

// `run` and `verify`.
ExitCode judge_and_report(const Arguments& arguments, const Installation& installation,
                          const std::atomic<bool>& interrupted);
ExitCode merge_shards(const Arguments& arguments);
ExitCode compare_runs(const Arguments& arguments);
ExitCode report_saved_runs(const Arguments& arguments);

}  // namespace fpconform
