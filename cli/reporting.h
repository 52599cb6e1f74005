#pragma once

// The commands that end in reports.

#include <atomic>
#include <optional>
#include <string>

#include "cli/arguments.h"
#include "reports/journal.h"
#include "reports/terminal.h"

namespace fpconform {

// An error stops nothing, so that reports are still written.
void print(const std::string& text);
// The exit code, given how printing went.
ExitCode after_printing(ExitCode code);

// One finding of `probe` or `qualify`.
std::string answer_line(std::string_view question, const std::string& answer);

// On standard error.
void tell(const std::string& news);
TerminalStyle style_of(const Arguments& arguments);
// Gives each failure the commands that repeat it.
void add_commands(const Arguments& arguments, RunReport& report);

// A run that writes a report or an archive keeps a journal beside it until that is whole, so that any run can
// be resumed.
class Resumption {
 public:
  // Throws UsageError if --resume has no journal to go by.
  explicit Resumption(const Arguments& arguments);
  Resumption(const Resumption&) = delete;
  Resumption& operator=(const Resumption&) = delete;

  Checkpoints checkpoints();
  // Once the reports are written, this removes the journal, unless it was asked for or cases are left to run.
  void finish(const RunReport& report, bool was_interrupted) const;

 private:
  const Arguments& arguments_;
  std::string path_;
  std::optional<Journal> journal_;
};

// `run` and `verify`.
ExitCode run_and_report(const Arguments& arguments, const Installation& installation,
                        const std::atomic<bool>& interrupted);
ExitCode merge_shards(const Arguments& arguments);
ExitCode compare_runs(const Arguments& arguments);
ExitCode report_saved_runs(const Arguments& arguments);

}  // namespace fpconform
