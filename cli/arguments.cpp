#include "cli/arguments.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <limits>
#include <optional>

#include "bringup/coverage/coverage.h"
#include "cli/sharding.h"
#include "diagnosis/diagnosis.h"
#include "engine/declaring.h"
#include "engine/run/reach.h"
#include "engine/run/time_budget.h"
#include "framework/error.h"
#include "framework/platform/shell.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

using platform::shell_word;

std::string operations_help() {
  std::string text = "Operations, with their tensors and settings (? is optional):";
  for (const Operation& operation : operations())
    text += fmt::format("\n  {}: {}", operation.name(), operation.signature.text());
  return text;
}

// Flags are taken as text and checked by us, so that every message has the same form.
class Parser {
 public:
  explicit Parser(Arguments& arguments) : arguments_(arguments) {
    // On Windows too, what starts with a slash is a path.
    app_.allow_windows_style_options(false);
    app_.set_version_flag("--version", "fpconform " FPCONFORM_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(
        "The command of the Python package also has `audit SCRIPT.py`, which judges a PyTorch model as it "
        "runs.\n"
        "Exit: 0 passed, 1 failed, 2 bad input, 3 required target not met, 77 nothing judged, 130 "
        "interrupted.");

    CLI::App& devices =
        command(Command::devices, "devices", "Show backends, targets, versions, and why any is unavailable");
    add_backend_flags(devices);

    command(Command::presets, "presets", "List the declarations of known library paths, for --like");

    command(Command::testbench, "testbench",
            "Print the folder of the DPI package, its library and its C header");

    CLI::App& list = command(Command::list, "list", "Print one case id a line");
    add_selection_flags(list);
    add_backend_flags(list);
    add_shard_flag(list);

    CLI::App& run = command(Command::run, "run", "Run cases on backends and judge the outputs");
    add_selection_flags(run);
    add_backend_flags(run);
    flag(run, "--jobs,-j", "N", jobs_, "Cases to run at once, each in its own worker (default 1)");
    flag(run, "--timeout", "SECONDS", timeout_, "Time that one launch may take (default 60)");
    add_verdict_flags(run);
    arguments.run.reproducer_folder = "fpconform-reproducers";
    run.add_option("--reproducers", arguments.run.reproducer_folder,
                   "Where shrunk failures go (default fpconform-reproducers; '' for nowhere)")
        ->type_name("DIR");
    run.add_flag_callback(
        "--no-shrink", [&arguments] { arguments.run.shrinks = false; },
        "Do not look for the smallest failing case, nor for the shape at which a fault begins");
    run.add_flag("--no-waivers", no_waivers_, "Ignore the waivers that ship with a backend")
        ->excludes("--waivers");
    run.add_flag("--in-process", arguments.run.backend.in_process,
                 "Call kernels in this process, for a debugger");
    add_shard_flag(run);
    add_budget_flag(run);
    add_soak_flags(run);
    run.add_flag_callback(
        "--coverage", [&arguments] { arguments.run.diagnostics.cover = count_corners; },
        "Count how many inputs meet each corner, as qualify does");
    output(run, "--journal", arguments.outputs.journal,
           "Keep results here as they finish (default: beside the report, until that is written)");
    run.add_flag("--resume", arguments.resume, "Go on from the journal of the same command");

    CLI::App& exporting = command(Command::export_cases, "export", "Write the inputs of cases to files");
    add_selection_flags(exporting);
    add_backend_flags(exporting);
    exporting.add_option("--to", arguments.folder, "The folder to write to")->type_name("DIR")->required();
    exporting.add_flag_callback(
        "--hex", [&arguments] { arguments.form = FileForm::hex; },
        "Write text for $readmemh, not safetensors");
    exporting.add_flag("--expected", arguments.exports_expected,
                       "Also write right outputs and their exception flags");

    CLI::App& verify =
        command(Command::verify, "verify", "Judge the outputs in case files or in your own dumps");
    verify.add_option("PATH", arguments.verify.paths, "Files, or folders of them")->type_name("")->required();
    repeatable(verify, "--set", "KEY=VALUE", hints_,
               "Say what the file does not, such as b_layout=kn or a_format=e4m3");
    verify.add_flag("--require-outputs", arguments.verify.require_outputs,
                    "Fail a case that has no output yet");
    verify
        .add_option(
            "--ran-on", arguments.verify.ran_on,
            "The hardware target that made the outputs; a known GPU also gives the default accumulator")
        ->type_name("T");
    verify.add_flag(
        "--allow-weak", arguments.verify.allows_weak,
        "Let a run pass although grossly wrong outputs in one of your dumps would not have shown");
    verify.footer(operations_help());
    add_declaration_flags(verify);
    add_verdict_flags(verify);

    CLI::App& probe = command(Command::probe, "probe", "Measure how a kernel really rounds and accumulates");
    probe.add_option("PATTERN", arguments.run.patterns, "Only these families")->type_name("");
    add_backend_flags(probe);
    add_declaration_flags(probe);
    probe.add_option("--to", arguments.declaration_file, "Write the declaration to this file")
        ->type_name("FILE");

    CLI::App& qualify =
        command(Command::qualify, "qualify",
                "Probe and test this machine's GPUs, or a backend of yours, and write one archive");
    qualify.add_option("PATTERN", arguments.run.patterns, "Only these cases, as for run")->type_name("");
    output(qualify, "--to", arguments.archive, "The archive (default " + arguments.archive + ")");
    repeatable(qualify, "--backend", "NAME[:ARG]|PATH", arguments.run.backends, "In place of hip and cuda");
    flag(qualify, "--device", "N|all", device_, "Which of the devices (default all)");
    flag(qualify, "--tier", "TIER", tier_, "smoke, standard (default) or full");
    flag(qualify, "--jobs,-j", "N", jobs_, "Cases to run at once on each device (default 4)");
    flag(qualify, "--timeout", "SECONDS", timeout_, "Time that one launch may take (default 60)");
    add_budget_flag(qualify);
    add_seed_flag(qualify);
    add_declaration_flags(qualify);
    add_soak_flags(qualify);
    output(qualify, "--journal", arguments.outputs.journal,
           "Keep results here as they finish (default: beside the archive, until that is written)");
    qualify.add_flag("--resume", arguments.resume, "Go on from the journal of the same command");
    qualify.add_flag("--verbose,-v", arguments.verbose,
                     "List every result, every failure in full and every bin");
    add_required_flag(qualify);
    repeatable(qualify, "--waivers", "FILE", arguments.run.waiver_files, "TOML file of known failures");

    CLI::App& faults =
        command(Command::faults, "faults", "Run the suite against the catalogue of faulty kernels");
    faults
        .add_option("NAME", arguments.run.patterns,
                    "Names of kernels, in which * stands for any text; !NAME leaves out")
        ->type_name("");
    flag(faults, "--tier", "TIER", tier_, "smoke, standard (default) or full");
    add_seed_flag(faults);
    flag(faults, "--jobs,-j", "N", jobs_, "Kernels to run at once (default 1)");
    faults.add_flag("--usual-methods", arguments.survey.tries_usual_methods,
                    "Also try random inputs and small integers with a tolerance");
    output(faults, "--expect", arguments.survey.record_file,
           "Also fail if a fault does better or worse than this record says");

    CLI::App& merge = command(Command::merge, "merge", "Join the JSON reports of all shards of a run");
    merge.add_option("FILE", arguments.saved_runs, "One for each shard")->type_name("")->required();
    add_required_flag(merge);
    add_report_flags(merge);

    CLI::App& compare =
        command(Command::compare, "compare",
                "List what changed between two runs; exit 1 on a regression or lost coverage");
    compare
        .add_option("OLD_NEW", arguments.saved_runs,
                    "The JSON reports or archives of the baseline and of the new run")
        ->type_name("");
    add_required_flag(compare);
    add_page_flags(compare);

    CLI::App& report =
        command(Command::report, "report", "Make reports from saved JSON; several runs go side by side");
    report.add_option("FILE", arguments.saved_runs, "JSON reports, archives or journals")
        ->type_name("")
        ->required();
    output(report, "--junit", arguments.outputs.junit, "Write the results as JUnit XML");
    add_page_flags(report);
  }

  void parse(int argc, char** argv) {
    if (argc > 1 && argv[1][0] != '-') check_command(argv[1]);
    try {
      app_.parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
      arguments_.command = Command::print;
      arguments_.text = app_.help();
      return;
    } catch (const CLI::CallForVersion& version) {
      arguments_.command = Command::print;
      arguments_.text = std::string(version.what()) + "\n";
      return;
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> chosen = app_.get_subcommands();
      throw UsageError(fmt::format("{}; see `fpconform {}--help`", error.what(),
                                   chosen.empty() ? "" : chosen[0]->get_name() + " "));
    }
    if (arguments_.command == Command::print)
      throw UsageError(fmt::format("no command given: use {}, or --help", join(commands_, ", ")));
    read_values();
  }

 private:
  using Text = std::optional<std::string>;

  CLI::App& command(Command which, const std::string& name, const std::string& description) {
    commands_.push_back(name);
    return *app_.add_subcommand(name, description)->callback([this, which] { arguments_.command = which; });
  }

  void check_command(const std::string& name) const {
    if (!contains(commands_, name))
      throw UsageError(fmt::format("unknown command '{}': use one of {}", name, join(commands_, ", ")));
  }

  static void flag(CLI::App& app, const std::string& name, const char* kind, Text& text,
                   const std::string& help) {
    app.add_option_function<std::string>(
           name, [&text](const std::string& value) { text = value; }, help)
        ->type_name(kind);
  }

  static void output(CLI::App& app, const char* name, std::string& path, const std::string& help) {
    const auto store = [name, &path](const std::string& value) {
      if (value.empty()) throw UsageError(fmt::format("{} is empty: name a file", name));
      path = value;
    };
    app.add_option_function<std::string>(name, store, help)->type_name("FILE");
  }

  static CLI::Option* repeatable(CLI::App& app, const std::string& name, const char* kind,
                                 std::vector<std::string>& values, const std::string& help) {
    // One value each time, so that a pattern after it stays a pattern.
    return app.add_option(name, values, help + " (repeatable)")->type_name(kind)->allow_extra_args(false);
  }

  void add_selection_flags(CLI::App& app) {
    app.add_option("PATTERN", arguments_.run.patterns,
                   "Case ids, their beginnings, patterns in which * also crosses /, or case files")
        ->type_name("");
    flag(app, "--tier", "TIER", tier_, "smoke, standard (default) or full");
    flag(app, "--explore", "N", explore_, "Add N cases for each pattern, at shapes drawn from the seed");
    repeatable(app, "--shape", "MxNxK", shapes_,
               "Run the selected generators at this shape, in place of their own");
    add_seed_flag(app);
    add_declaration_flags(app);
  }

  void add_seed_flag(CLI::App& app) {
    flag(app, "--seed", "N", seed_, "Seed of the generated inputs (default 1)");
  }

  void add_budget_flag(CLI::App& app) {
    flag(app, "--budget", "TIME", budget_,
         "Run the most telling cases first, stop after this long, such as 10m, and say what was left out");
  }

  void add_soak_flags(CLI::App& app) {
    flag(app, "--repeat", "N", repeat_, "Launch each case N times as often, and report outputs that differ");
    flag(app, "--duration", "TIME", duration_,
         "Go on launching until the run has lasted this long, such as 8h");
  }

  void add_required_flag(CLI::App& app) {
    repeatable(app, "--require-target", "T", required_,
               "Exit 3 unless T really ran, or with T:emulated a simulator of it; also "
               "FPCONFORM_REQUIRE_TARGET=T,U");
  }

  void add_verdict_flags(CLI::App& app) {
    add_required_flag(app);
    repeatable(app, "--waivers", "FILE", arguments_.run.waiver_files, "TOML file of known failures");
    add_report_flags(app);
  }

  void add_shard_flag(CLI::App& app) {
    flag(app, "--shard", "I/N|slurm", shard_,
         "Take share I of N, from 0, or with slurm this array task's; run also reads GoogleTest's variables");
  }

  void add_report_flags(CLI::App& app) {
    output(app, "--json", arguments_.outputs.json, "Write the results as JSON");
    output(app, "--junit", arguments_.outputs.junit, "Write the results as JUnit XML");
    add_page_flags(app);
  }

  void add_page_flags(CLI::App& app) {
    output(app, "--html", arguments_.outputs.html, "Write a report that opens offline in a browser");
    output(app, "--markdown", arguments_.outputs.markdown, "Write a summary for a CI job's page");
    app.add_flag("--verbose,-v", arguments_.verbose, "List every result, and show every failure in full");
  }

  void add_declaration_flags(CLI::App& app) {
    repeatable(app, "--like", "NAME", like_,
               "The declaration of a library path that `fpconform presets` lists");
    repeatable(app, "--declare", "FILE|KEY=VALUE", declare_,
               "TOML file of what the kernel promises, or one key of it");
    flag(app, "--accumulator", "NAME[:N]", accumulator_,
         "The unit that adds up sums, promoted to f32 every N terms, or a GPU such as sm_90");
    app.add_flag("--bit-exact", bit_exact_, "Demand the very bits of the accumulator's model");
    app.add_flag("--worst-case", worst_case_, "Judge sums by the proven bound alone, without the sharp tests")
        ->excludes("--bit-exact");
    flag(app, "--must-catch", "ERROR", must_catch_,
         "Fail a verdict that would not have caught this relative error, such as 0.01");
  }

  void add_backend_flags(CLI::App& app) {
    repeatable(app, "--backend", "NAME[:ARG]|PATH", arguments_.run.backends,
               "A name that `fpconform devices` shows, all, or a module of your own");
    flag(app, "--device", "N|all", device_, "Which of the backend's devices (default 0)");
  }

  void repeat_on_rerun(std::string_view name, const Text& value) {
    if (value) arguments_.rerun_flags += fmt::format(" {} {}", name, shell_word(*value));
  }

  void read_scale() {
    RunOptions& run = arguments_.run;
    run.backend.all_devices = device_ && normalized(*device_) == "all";
    if (device_ && !run.backend.all_devices)
      run.backend.device = static_cast<int>(parse_integer("--device, unless it is all,", *device_, 0, 1023));
    if (run.backend.in_process && run.backend.all_devices)
      throw UsageError("--in-process runs one case at a time: drop it or --device all");
    if (repeat_) run.repeat = parse_integer("--repeat", *repeat_, 1, 1'000'000'000);
    if (duration_) run.duration = parse_duration("--duration", *duration_);
    if (budget_) run.budget = parse_duration("--budget", *budget_);
    if (shard_) {
      run.shard = parse_shard(*shard_);
    } else if (arguments_.command == Command::run) {
      run.shard = shard_from_environment();
    }
  }

  void read_declaration() {
    Declaring declaring;
    for (const std::string& name : like_) declaring.add("like", name);
    for (const std::string& text : declare_) {
      std::error_code unreadable;
      if (const size_t equals = text.find('=');
          equals != std::string::npos && !std::filesystem::exists(text, unreadable)) {
        declaring.add("declare." + text.substr(0, equals), text.substr(equals + 1));
      } else {
        declaring.add("declare", text);
      }
    }
    if (accumulator_) declaring.add("accumulator", *accumulator_);
    if (must_catch_) declaring.add("must_catch", *must_catch_);
    if (bit_exact_ || worst_case_) {
      const std::string sums = bit_exact_ ? "bit-exact" : "worst-case";
      declaring.add("declare.sums", sums);
      arguments_.rerun_flags += " --" + sums;
    }
    arguments_.run.backend.declared = declaring.keys();
  }

  void read_values() {
    RunOptions& run = arguments_.run;
    if (arguments_.command == Command::qualify) {
      device_ = device_.value_or("all");
      jobs_ = jobs_.value_or("4");
    }
    if (tier_) run.tier = fpconform::parse<Tier>("tier", *tier_);
    if (seed_)
      run.seed =
          static_cast<uint64_t>(parse_integer("--seed", *seed_, 0, std::numeric_limits<int64_t>::max()));
    if (jobs_) run.jobs = static_cast<int>(parse_integer("--jobs", *jobs_, 1, 256));
    if (explore_) run.reach.explore = parse_integer("--explore", *explore_, 0, Reach::kMostExplored);
    std::ranges::transform(shapes_, std::back_inserter(run.reach.shapes), parse_shape);
    read_scale();
    if (timeout_)
      run.backend.timeout = std::chrono::seconds(parse_integer("--timeout", *timeout_, 1, 1'000'000));
    if (run.backend.in_process && run.jobs > 1)
      throw UsageError("--in-process runs one case at a time: drop it or --jobs");
    read_declaration();
    run.shipped_waivers = !no_waivers_;

    if (std::ranges::any_of(required_, [](const std::string& list) { return split(list, ',').empty(); })) {
      throw UsageError("--require-target is empty: name a target that `fpconform devices` shows");
    }
    run.required_targets = required_;

    if (arguments_.command == Command::export_cases && arguments_.folder.empty())
      throw UsageError("--to is empty: name a folder");
    if (arguments_.command == Command::compare && arguments_.saved_runs.size() != 2)
      throw UsageError(
          "compare takes two JSON reports, the baseline's first; `fpconform report` shows more side by side");
    for (const std::string& hint : hints_) {
      const size_t equals = hint.find('=');
      if (equals == std::string::npos)
        throw UsageError(fmt::format("--set is '{}': write it as KEY=VALUE", hint));
      arguments_.verify.hints.values.emplace_back(key_of(hint.substr(0, equals)), hint.substr(equals + 1));
    }
    if (arguments_.verify.require_outputs) arguments_.rerun_flags += " --require-outputs";
    if (arguments_.verify.allows_weak) arguments_.rerun_flags += " --allow-weak";
    if (!arguments_.verify.ran_on.empty()) repeat_on_rerun("--ran-on", arguments_.verify.ran_on);
    if (arguments_.command == Command::run || arguments_.command == Command::qualify)
      repeat_on_rerun("--seed", std::to_string(run.seed));
    repeat_on_rerun("--repeat", repeat_);
    repeat_on_rerun("--duration", duration_);
    repeat_on_rerun("--timeout", timeout_);
    for (const std::string& name : like_) repeat_on_rerun("--like", name);
    for (const std::string& text : declare_) repeat_on_rerun("--declare", text);
    repeat_on_rerun("--must-catch", must_catch_);
    repeat_on_rerun("--accumulator", accumulator_);
    for (const std::string& file : run.waiver_files) repeat_on_rerun("--waivers", file);
    if (!run.shrinks) arguments_.rerun_flags += " --no-shrink";
    if (no_waivers_) arguments_.rerun_flags += " --no-waivers";
  }

  Arguments& arguments_;
  CLI::App app_{"Judges low-precision kernels against an exact reference.", "fpconform"};
  std::vector<std::string> commands_;
  Text tier_, seed_, jobs_, device_, timeout_, must_catch_, accumulator_, shard_, repeat_, duration_, budget_,
      explore_;
  std::vector<std::string> shapes_;
  std::vector<std::string> required_;
  std::vector<std::string> hints_;
  std::vector<std::string> like_;
  std::vector<std::string> declare_;
  bool worst_case_ = false;
  bool no_waivers_ = false;
  bool bit_exact_ = false;
};

}  // namespace

Arguments parse_arguments(int argc, char** argv) {
  Arguments arguments{.program = argv[0]};
  arguments.run.diagnostics = full_diagnostics();
  Parser(arguments).parse(argc, argv);
  return arguments;
}

std::string rerun_command(const Arguments& arguments, const BackendInfo& backend,
                          const std::string& subject) {
  const std::string program = platform::shell_program(arguments.program);
  if (arguments.command == Command::verify)
    return fmt::format("{} verify {}{}", program, shell_word(subject), arguments.rerun_flags);
  return fmt::format("{} run {} --backend {}{}{}", program, shell_word(subject),
                     shell_word(backend.plain_name()),
                     backend.device_number == 0 ? "" : fmt::format(" --device {}", backend.device_number),
                     arguments.rerun_flags);
}

Properties OutputFiles::named() const {
  Properties all{{"--json", json},
                 {"--junit", junit},
                 {"--html", html},
                 {"--markdown", markdown},
                 {"--journal", journal}};
  std::erase_if(all, [](const auto& output) { return output.second.empty(); });
  return all;
}

}  // namespace fpconform
