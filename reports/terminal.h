#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/fault_row.h"
#include "framework/result.h"
#include "reports/comparison.h"
#include "reports/wording.h"

namespace fpconform {

struct TerminalStyle {
  bool color = false;
  bool verbose = false;  // every result, and every failure in full
  Spelling spelling = Spelling::command_line;
};

std::string terminal_report(const RunReport& report, const TerminalStyle& style);

// For `fpconform compare`.
std::string comparison_table(const Comparison& comparison, const TerminalStyle& style);

std::string outcome_in_color(std::string_view outcome, ExitCode code, const TerminalStyle& style);

// For `fpconform devices`.
std::string devices_report(const std::vector<BackendInfo>& backends);

// For `fpconform presets`.
std::string presets_report();

// For `fpconform faults`.
std::string fault_table(const std::vector<FaultRow>& rows);

// One line on standard error that is redrawn as results come in, if that is a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(const Result& latest, int64_t done, int64_t planned);

 private:
  bool enabled_;
  int64_t failures_ = 0;
  std::chrono::steady_clock::time_point last_drawn_;
};

}  // namespace fpconform
