#include <atomic>
#include <boost/dll/runtime_symbol_info.hpp>
#include <csignal>
#include <cstdlib>
#include <set>

#include "backends/cpu/backend.h"
#include "cli/arguments.h"
#include "cli/built_ins.h"
#include "engine/operations.h"
#include "engine/selection.h"
#include "framework/error.h"
#include "framework/platform.h"
#include "reports/files.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

// Not a command for users: it is how the program starts its workers.
constexpr std::string_view kWorkerCommand = "--serve-as-worker";

std::atomic<bool> interrupted = false;

// A second Ctrl-C ends the program at once, which is the only way out of a kernel that hangs in process.
void interrupt(int /*signal*/) {
  interrupted = true;
  std::signal(SIGINT, SIG_DFL);
}

Installation this_installation() {
  const auto program = boost::dll::program_location();
  return {{program.string(), std::string(kWorkerCommand)},
          (program.parent_path() / "backends").string(),
          kModuleSuffix,
          cpu::embedded_backend(),
          built_in_backends()};
}

void print(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

ExitCode show_devices(const RunOptions& options) {
  const Installation installation = this_installation();
  const std::vector<std::string> names =
      options.backends.empty() ? std::vector<std::string>{"all"} : options.backends;
  std::vector<BackendInfo> backends;
  for (const Backend& backend : open_backends(names, installation, options.backend, interrupted))
    backends.push_back(backend.info());
  // A stand-in has many routes, which are named and not opened.
  for (const Installation::BuiltIn& built_in : installation.built_ins) {
    if (built_in.stand_in && options.backends.empty())
      backends.push_back(Backend(built_in.name, installation, options.backend, interrupted).info());
  }
  print(devices_report(backends));
  return ExitCode::passed;
}

ExitCode list_cases(const RunOptions& options) {
  const Installation installation = this_installation();
  std::string text;
  std::set<std::string> listed;
  for (const Backend& backend : open_backends(options.backends, installation, options.backend, interrupted)) {
    for (const Case& test :
         select_cases(options.patterns, options.tier, fit_for(backend.info().declaration))) {
      if (listed.insert(test.id).second) text += test.id + "\n";
    }
  }
  print(text);
  return ExitCode::passed;
}

RunReport run_with_progress(const RunOptions& options) {
  ProgressBar bar;
  return run(options, this_installation(), interrupted,
             [&](const Result& latest, int64_t done, int64_t planned) { bar.update(latest, done, planned); });
}

ExitCode run_cases(const Arguments& arguments) {
  for (const std::string& path : {arguments.json, arguments.junit}) {
    if (!path.empty()) check_writable(path);
  }
  std::signal(SIGINT, interrupt);
  std::signal(SIGTERM, interrupt);
  RunReport report = run_with_progress(arguments.run);
  for (Result& result : report.results) {
    if (result.verdict.failed() || fails_run(result.status)) result.rerun = rerun_command(arguments, result);
  }
  print(terminal_report(report,
                        {is_terminal(stdout) && std::getenv("NO_COLOR") == nullptr, arguments.verbose}));
  if (!arguments.json.empty()) write_atomically(arguments.json, json_report(report));
  if (!arguments.junit.empty()) write_atomically(arguments.junit, junit_report(report));
  return report.exit_code;
}

ExitCode dispatch(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::devices: return show_devices(arguments.run);
    case Command::list: return list_cases(arguments.run);
    case Command::run: return run_cases(arguments);
    case Command::print: print(arguments.text);
  }
  return ExitCode::passed;
}

int complain(const char* kind, const std::exception& error, ExitCode code) {
  std::fprintf(stderr, "fpconform: %s%s\n", kind, printable(error.what()).c_str());
  return static_cast<int>(code);
}

}  // namespace
}  // namespace fpconform

int main(int argc, char** argv) {
  using namespace fpconform;
  try {
    if (argc == 2 && argv[1] == kWorkerCommand) serve_worker(cpu::embedded_backend());
    tune_process();
    return static_cast<int>(dispatch(parse_arguments(argc, argv)));
  } catch (const UsageError& error) {
    return complain("", error, ExitCode::usage);
  } catch (const std::exception& error) {
    return complain("internal error: ", error, ExitCode::internal_error);
  }
}
