#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/headway.h"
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

// Puts what was measured beside what is declared, with a line for each question.
std::string probe_table(const std::vector<ProbeRow>& rows, const TerminalStyle& style = {});

// For `fpconform compare`.
std::string comparison_table(const Comparison& comparison, const TerminalStyle& style);

std::string outcome_in_color(std::string_view outcome, ExitCode code, const TerminalStyle& style);

// For `fpconform devices`.
std::string devices_report(const std::vector<BackendInfo>& backends);

// For `fpconform presets`.
std::string presets_report();

// Such as "120/480  2 failed  about 3 min left". The time appears once there is a pace to go by.
std::string progress_text(const Headway& headway, int64_t failures, double seconds);

// On standard error. A terminal gets one line that is redrawn as results come in, and a log a line each
// minute.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(const Result& latest, const Headway& headway);

 private:
  bool is_terminal_;
  int64_t failures_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point last_drawn_ = start_;
};

}  // namespace fpconform
