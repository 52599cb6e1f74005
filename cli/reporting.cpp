#include "cli/reporting.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>

#include "engine/gate/gate.h"
#include "engine/gate/merge.h"
#include "framework/error.h"
#include "framework/platform/shell.h"
#include "framework/platform/streams.h"
#include "reports/files.h"
#include "reports/journal.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;

int print_error = 0;

// Before any work, so that none is wasted and no file is lost.
void check_outputs(const Arguments& arguments) {
  Properties seen;
  seen.reserve(arguments.saved_runs.size());
  for (const std::string& path : arguments.saved_runs) seen.emplace_back("an input", path);
  for (const auto& output : arguments.outputs.named()) {
    const auto& [flag, path] = output;
    check_writable(path);
    for (const auto& [other_flag, other] : seen) {
      std::error_code unresolved;
      if (fs::weakly_canonical(fs::absolute(path), unresolved) ==
              fs::weakly_canonical(fs::current_path() / other, unresolved) &&
          !is_stream(path))
        throw UsageError(fmt::format("{} and {} name the same file: give each its own", other_flag, flag));
    }
    seen.push_back(output);
  }
}

// The JSON goes first: the others can be made from it.
void write_reports(const OutputFiles& outputs, const RunReport& report) {
  if (!outputs.json.empty()) write_atomically(outputs.json, json_report(report));
  if (!outputs.junit.empty()) write_atomically(outputs.junit, junit_report(report));
  if (!outputs.html.empty()) write_atomically(outputs.html, html_report({&report, 1}, {""}));
  if (!outputs.markdown.empty()) write_atomically(outputs.markdown, markdown_report(report));
}

std::string journal_path(const Arguments& arguments) {
  if (arguments.command == Command::verify) return {};
  if (!arguments.outputs.journal.empty()) return arguments.outputs.journal;
  const bool qualifies = arguments.command == Command::qualify;
  for (const auto& [flag, path] :
       qualifies ? Properties{{"--to", arguments.archive}} : arguments.outputs.named()) {
    if (!is_stream(path) && !platform::is_device_name(path)) return path + ".journal";
  }
  if (arguments.resume)
    throw UsageError(fmt::format("--resume has no journal to read: give the {} of the earlier run",
                                 qualifies ? "--to" : "--journal or the --json"));
  return {};
}

// Opened only once the run is known to start, so that a mistyped command changes no file.
RunReport open_journal(const Arguments& arguments, const std::string& path, const RunReport& plan,
                       std::optional<Journal>& journal) {
  if (!journal.emplace(path).is_empty() && !arguments.resume) {
    if (!arguments.outputs.journal.empty())
      throw UsageError(fmt::format("{} is not empty: add --resume to go on with it, or remove it", path));
    fs::rename(path, path + ".old");
    tell(fmt::format("starting again without --resume; the unfinished run's journal is now {}.old", path));
    journal.emplace(path);
  }
  RunReport earlier = journal->resume(plan);
  if (arguments.resume) {
    tell(earlier.results.empty()
             ? fmt::format("{} has no results yet, so the run starts at its beginning", path)
             : fmt::format("going on after {} results in {}", earlier.results.size(), path));
  }
  if (journal->damaged_lines() > 0)
    tell(fmt::format("{} of its lines are damaged, so their cases run again", journal->damaged_lines()));
  return earlier;
}

std::vector<RunReport> read_saved_runs(const Arguments& arguments) {
  check_outputs(arguments);
  std::vector<RunReport> runs;
  for (const std::string& path : arguments.saved_runs) {
    const bool is_unfinished = is_journal(path);
    if (is_unfinished && arguments.command != Command::report)
      throw UsageError(path + " is a journal, which only `report` reads: name a file that --json wrote");
    RunReport& report = runs.emplace_back(is_unfinished ? read_journal(path) : read_json_report(path));
    // The verdict follows from the results, whatever an edited file claims.
    decide(report);
  }
  return runs;
}

}  // namespace

std::string answer_line(std::string_view question, const std::string& answer) {
  return fmt::format("  {:<19} {}\n", question, printable(answer));
}

void tell(const std::string& news) { std::fprintf(stderr, "fpconform: %s\n", printable(news).c_str()); }

TerminalStyle style_of(const Arguments& arguments) {
  return {platform::is_terminal(stdout) && std::getenv("NO_COLOR") == nullptr, arguments.verbose};
}

void add_commands(const Arguments& arguments, RunReport& report) {
  for (Result& result : report.results) {
    // One case alone cannot show that a waiver is stale.
    if (!result.verdict.failed() && !is_failure(result.status) && result.launches.differing == 0) continue;
    const BackendInfo& backend = *std::ranges::find(report.backends, result.backend, &BackendInfo::name);
    result.rerun = rerun_command(arguments, backend, result.file.empty() ? result.id : result.file);
    // One file alone refuses a setting that only served others.
    for (const Hints& hints = arguments.verify.hints; const auto& [key, value] : hints.values) {
      if (!contains(result.assumptions, hints.note_on_unused(key, value)))
        result.rerun += " --set " + platform::shell_word(fmt::format("{}={}", key, value));
    }
    if (std::optional<Reproducer>& least = result.reproducer; least && !least->file.empty())
      least->replay = rerun_command(arguments, backend, least->file);
  }
}

void print(const std::string& text) {
  const bool is_written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  // A reader such as `head` has had all that it wants.
  if (!is_written && errno != EPIPE && print_error == 0) print_error = errno;
}

ExitCode after_printing(ExitCode code) {
  if (print_error == 0) return code;
  tell(fmt::format("cannot write to standard output: {}", std::strerror(print_error)));
  return code == ExitCode::passed || code == ExitCode::nothing_judged ? ExitCode::usage : code;
}

Resumption::Resumption(const Arguments& arguments) : arguments_(arguments), path_(journal_path(arguments)) {}

Checkpoints Resumption::checkpoints() {
  if (path_.empty()) return {};
  return {[this](const RunReport& plan) { return open_journal(arguments_, path_, plan, journal_); },
          [this](const Result& result, double elapsed) { journal_->record(result, elapsed); },
          [this](const std::string& fault) { journal_->record_fault(fault); },
          [this](const std::vector<std::string>& faults) { journal_->record_end(faults); }};
}

void Resumption::finish(const RunReport& report, bool was_interrupted) const {
  if (!journal_) return;
  if (was_interrupted || report.left_out() > 0) {
    tell(fmt::format("the same command with --resume goes on from {}", path_));
  } else if (arguments_.outputs.journal.empty()) {
    std::error_code already_gone;
    fs::remove(path_, already_gone);
  }
}

ExitCode run_and_report(const Arguments& arguments, const Installation& installation,
                        const std::atomic<bool>& interrupted) {
  check_outputs(arguments);
  Resumption resumption(arguments);
  RunReport report;
  {
    ProgressBar bar;
    const auto progress = [&](const Result& latest, const Headway& headway) { bar.update(latest, headway); };
    report = arguments.command == Command::verify
                 ? verify(arguments.verify, arguments.run, interrupted, progress)
                 : run(arguments.run, installation, interrupted, progress, resumption.checkpoints());
  }
  add_commands(arguments, report);
  print(terminal_report(report, style_of(arguments)));
  for (const Result& result : report.results) {
    if (result.was_unreadable) tell(result.reason);
  }
  write_reports(arguments.outputs, report);
  resumption.finish(report, interrupted);
  return report.exit_code;
}

ExitCode merge_shards(const Arguments& arguments) {
  const RunReport report =
      merge(read_saved_runs(arguments), arguments.saved_runs, arguments.run.required_targets);
  print(terminal_report(report, style_of(arguments)));
  write_reports(arguments.outputs, report);
  return report.exit_code;
}

ExitCode compare_runs(const Arguments& arguments) {
  std::vector<RunReport> runs = read_saved_runs(arguments);
  require_targets(runs[1], arguments.run.required_targets);
  decide(runs[1]);
  const std::vector<std::string>& names = arguments.saved_runs;
  Comparison comparison = compare(runs[0], names[0], runs[1], names[1]);
  if (const ExitCode of_new_run = exit_code_apart_from_cases(runs[1]);
      of_new_run != ExitCode::passed && comparison.exit_code != ExitCode::failed)
    comparison.exit_code = of_new_run;
  print(comparison_table(comparison, style_of(arguments)));
  const OutputFiles& outputs = arguments.outputs;
  if (!outputs.html.empty()) write_atomically(outputs.html, html_report(runs, names, &comparison));
  if (!outputs.markdown.empty()) write_atomically(outputs.markdown, markdown_report(comparison));
  return comparison.exit_code;
}

ExitCode report_saved_runs(const Arguments& arguments) {
  const OutputFiles& outputs = arguments.outputs;
  if (arguments.saved_runs.size() > 1 && !outputs.junit.empty())
    throw UsageError("--junit takes one run: name one file, or join shards with `fpconform merge`");
  const std::vector<RunReport> runs = read_saved_runs(arguments);
  const std::vector<std::string>& names = arguments.saved_runs;
  std::string markdown;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (outputs.named().empty())
      print((runs.size() > 1 ? "\n" + printable(names[i]) + "\n" : "") +
            terminal_report(runs[i], style_of(arguments)));
    markdown += (i == 0 ? "" : "\n") + markdown_report(runs[i], runs.size() > 1 ? names[i] : "");
  }
  if (!outputs.junit.empty()) write_atomically(outputs.junit, junit_report(runs.front()));
  if (!outputs.html.empty()) write_atomically(outputs.html, html_report(runs, names));
  if (!outputs.markdown.empty()) write_atomically(outputs.markdown, markdown);
  return ExitCode::passed;
}

}  // namespace fpconform
