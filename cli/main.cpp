#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <set>

#include "backends/cpu/backend.h"
#include "backends/faulty/survey/fault_survey.h"
#include "backends/faulty/survey/fault_table.h"
#include "bringup/probe/probe.h"
#include "cli/arguments.h"
#include "cli/built_ins.h"
#include "cli/qualifying.h"
#include "cli/reporting.h"
#include "engine/run/selection.h"
#include "engine/run/shards.h"
#include "engine/settings_file.h"
#include "engine/verify/expected_outputs.h"
#include "framework/error.h"
#include "framework/platform/process.h"
#include "operations/operation.h"
#include "reports/files.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

// Not a command for users: it is how the program starts its workers.
constexpr std::string_view kWorkerCommand = "--serve-as-worker";

std::atomic<bool> interrupt_received = false;

Installation this_installation() {
  const std::filesystem::path program = platform::program_path();
  // The Python package's command names its interpreter, in which the torch backend then runs.
  std::vector<Installation::BuiltIn> built_ins = built_in_backends();
  if (const char* python = std::getenv("FPCONFORM_PYTHON")) {
    built_ins.push_back({.name = "torch", .worker_command = {python, "-m", "fpconform._torch.worker"}});
  } else {
    built_ins.push_back({"torch", "it needs the fpconform command of the Python package: pip install ."});
  }
  return {{program.string(), std::string(kWorkerCommand)},
          (program.parent_path() / "backends").string(),
          kModuleSuffix,
          cpu::embedded_backend(),
          std::move(built_ins)};
}

ExitCode show_devices(const RunOptions& options) {
  const Installation installation = this_installation();
  const std::vector<std::string> names =
      options.backends.empty() ? std::vector<std::string>{"all"} : options.backends;
  std::vector<BackendInfo> backends;
  for (const Backend& backend : open_backends(names, installation, options.backend, interrupt_received))
    backends.push_back(backend.info());
  // A stand-in has many routes, which are named and not opened.
  for (const Installation::BuiltIn& built_in : installation.built_ins) {
    if (built_in.stand_in && options.backends.empty())
      backends.push_back(Backend(built_in.name, installation, options.backend, interrupt_received).info());
  }
  print(devices_report(backends));
  return ExitCode::passed;
}

// As fitted to each backend, and each id once.
std::vector<Case> selected_cases(const RunOptions& options) {
  const Installation installation = this_installation();
  std::vector<Case> cases;
  std::set<std::string> listed;
  for (const Backend& backend :
       open_backends(options.backends, installation, options.backend, interrupt_received)) {
    std::vector<Case> selected =
        select_for(backend.info(), options.patterns, options.tier, options.reach, options.seed);
    for (const size_t position : positions_in(selected, options.shard)) {
      if (listed.insert(selected[position].id).second) cases.push_back(std::move(selected[position]));
    }
  }
  return cases;
}

ExitCode list_cases(const RunOptions& options) {
  std::string text;
  for (const Case& test : selected_cases(options)) text += test.id + "\n";
  print(text);
  return ExitCode::passed;
}

// Unless a backend is named, the design is not known, and so no open choice is settled for it.
Declaration declaration_for_export(const RunOptions& options) {
  if (options.backends.empty()) return files_backend("", options.backend.declared).declaration;
  const Installation installation = this_installation();
  const std::vector<Backend> backends =
      open_backends(options.backends, installation, options.backend, interrupt_received);
  if (backends.size() > 1)
    throw UsageError("--expected takes the declaration of one backend: name one, such as " +
                     backends.front().info().name);
  return backends.front().info().declaration;
}

void export_with_expected(const std::vector<Case>& cases, const Arguments& arguments) {
  const Declaration declaration = declaration_for_export(arguments.run);
  int64_t outputs = 0;
  int64_t open = 0;
  for (const Case& test : cases) {
    export_case(test, arguments.run.seed, arguments.folder, arguments.form, [&](const Problem& problem) {
      ExpectedOutputs expected = expected_outputs(problem, test.judged_by(declaration));
      outputs += expected.outputs;
      open += expected.open;
      return std::move(expected.tensors);
    });
  }
  if (open == 0) return;
  print(
      fmt::format("for {} of {} expected outputs another value is right too: NAME_open marks them, and "
                  "verify judges them\n",
                  open, outputs));
}

ExitCode export_cases(const Arguments& arguments) {
  std::vector<Case> cases = selected_cases(arguments.run);
  const std::vector<std::string> named = texts_of(arguments.run.patterns, normalized_pattern);
  const size_t left_out = std::erase_if(
      cases, [&](const Case& test) { return (test.large || test.is_sweep()) && !contains(named, test.id); });
  if (left_out != 0) {
    const std::string why = fmt::format(
        "left out {} of the sweeps and large matmuls, which fill gigabytes: name one by its whole id to "
        "export it",
        left_out);
    if (cases.empty()) throw UsageError(why);
    print(why + "\n");
  }
  if (arguments.exports_expected) {
    export_with_expected(cases, arguments);
  } else {
    for (const Case& test : cases) export_case(test, arguments.run.seed, arguments.folder, arguments.form);
  }
  print(fmt::format("exported {} case{} to {}\n", cases.size(), cases.size() == 1 ? "" : "s",
                    printable(arguments.folder)));
  return ExitCode::passed;
}

ExitCode run_until_interrupted(const Arguments& arguments) {
  platform::set_on_interrupt(interrupt_received);
  if (arguments.command == Command::qualify)
    return qualify_and_archive(arguments, this_installation(), interrupt_received);
  return run_and_report(arguments, this_installation(), interrupt_received);
}

ExitCode probe_backends(const Arguments& arguments) {
  const Installation installation = this_installation();
  std::vector<Backend> backends =
      open_backends(arguments.run.backends, installation, arguments.run.backend, interrupt_received);
  const std::string& file = arguments.declaration_file;
  if (!file.empty() && backends.size() > 1)
    throw UsageError("--to takes the declaration of one backend: name one, such as " +
                     backends.front().info().name);
  if (!file.empty()) check_writable(file);
  ExitCode code = ExitCode::nothing_judged;
  for (Backend& backend : backends) {
    const ProbeReport report = probe(backend, arguments.run.patterns);
    print(printable(backend.info().name) + "\n");
    if (!report.rows.empty()) print(probe_table(report.rows, style_of(arguments)));
    for (const auto& [question, reason] : report.left_out)
      print(answer_line(question, "not measured: " + reason));
    if (report.declaration.empty()) continue;
    code = ExitCode::passed;
    const std::string text = declaration_file_text(report.declaration);
    if (file.empty()) {
      print("\n" + text);
    } else {
      write_atomically(file, text);
    }
  }
  return code;
}

ExitCode show_faults(const Arguments& arguments) {
  const std::vector<FaultRow> rows =
      survey_faults(arguments.run, arguments.survey, this_installation(), interrupt_received);
  print(fault_table(rows));
  return survey_exit_code(rows);
}

ExitCode dispatch(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::devices: return show_devices(arguments.run);
    case Command::list: return list_cases(arguments.run);
    case Command::export_cases: return export_cases(arguments);
    case Command::run:
    case Command::qualify:
    case Command::verify: return run_until_interrupted(arguments);
    case Command::merge: return merge_shards(arguments);
    case Command::compare: return compare_runs(arguments);
    case Command::report: return report_saved_runs(arguments);
    case Command::probe: return probe_backends(arguments);
    case Command::faults: return show_faults(arguments);
    case Command::presets: print(presets_report()); break;
    case Command::testbench:
      print((platform::program_path().parent_path() / "testbench").string() + "\n");
      break;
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
    platform::prepare_program();
    tune_process();
    return static_cast<int>(after_printing(dispatch(parse_arguments(argc, argv))));
  } catch (const UsageError& error) {
    return complain("", error, ExitCode::usage);
  } catch (const std::exception& error) {
    return complain("internal error: ", error, ExitCode::internal_error);
  }
}
