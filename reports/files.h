#pragma once

#include <string>

#include "framework/result.h"

namespace fpconform {

// docs/reports.md describes both.
std::string json_report(const RunReport& report);
std::string junit_report(const RunReport& report);

// Throws UsageError if a report could not be written there, so that a long run is not wasted.
void check_writable(const std::string& path);

// A reader sees the old file or the whole new one. Throws UsageError, and then the old file is as it was.
void write_atomically(const std::string& path, const std::string& contents);

}  // namespace fpconform
