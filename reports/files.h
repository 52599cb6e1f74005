#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "framework/platform/streams.h"
#include "framework/result.h"
#include "reports/comparison.h"
#include "reports/wording.h"

namespace fpconform {

// docs/reports.md describes these.
std::string json_report(const RunReport& report);
std::string junit_report(const RunReport& report, Spelling spelling = Spelling::command_line);
std::string markdown_report(const RunReport& report, const std::string& name = "");
std::string markdown_report(const Comparison& comparison);
// Runs side by side, each with its name. A comparison is of the two that are given.
std::string html_report(std::span<const RunReport> runs, const std::vector<std::string>& names,
                        const Comparison* comparison = nullptr, Spelling spelling = Spelling::command_line);

// Packs files, each given by its name and its bytes.
std::string zip_archive(const Properties& files);

bool is_zip_archive(const std::string& path);
// Returns the bytes of one file. Throws UsageError if it is absent, damaged or larger than 1 GiB.
std::string file_in_zip_archive(const std::string& path, std::string_view name);

inline constexpr std::string_view kArchivedReport = "report.json";

// Takes a JSON report, or an archive that `qualify` wrote. Throws UsageError.
RunReport read_json_report(const std::string& path);
// For what json_report has just returned.
RunReport report_from_json(const std::string& text);

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
// Throws UsageError.
File open_file(const std::string& path, platform::Access access);

using platform::is_stream;

// Throws UsageError if a report could not be written there, so that a long run is not wasted.
void check_writable(const std::string& path);

// A reader sees the old file or the whole new one. Throws UsageError, and then the old file is as it was.
void write_atomically(const std::string& path, const std::string& contents);

}  // namespace fpconform
