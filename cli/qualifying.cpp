#include "cli/qualifying.h"

#include <fmt/format.h>

#include <fstream>

#include "bringup/qualify/qualify.h"
#include "cli/reporting.h"
#include "engine/settings_file.h"
#include "framework/error.h"
#include "reports/coverage_text.h"
#include "reports/files.h"
#include "reports/terminal.h"

namespace fpconform {
namespace {

constexpr std::string_view kContents =
    R"(  README.txt              this list, and what each route's checks and probe found
  report.html, .json      measured against declared, coverage, and the result of every case
  coverage.txt            how many inputs met each corner, for each kernel and family
  declarations/           what the probe measured on each route, for --declare
  captures/               raw inner products of generated numbers, from which a model can be made
  fpconform-reproducers/  the smallest failing case of each cause
It names this machine and its system, the boards and their UUIDs, the paths and versions of the GPU libraries, and
the HSA_ variables that choose their code. It holds none of your own data, and nothing has been sent anywhere.
)";

// Without what some systems forbid in a file's name.
std::string file_name_for(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }, '-');
  // A name that starts with a hyphen would look like a flag.
  return name.erase(0, name.find_first_not_of('-'));
}

std::string layouts_text(const RouteStudy& route, const LayoutCheck& check) {
  if (check.kernels.empty()) return answer_line("own kernels", "none ran");
  std::string text = answer_line(
      "own kernels", fmt::format("{} of {} are right on trivial cases",
                                 check.kernels.size() - check.failures.size(), check.kernels.size()));
  for (const auto& [kernel, id] : check.failures) {
    const bool is_ours = contains(route.blamed, kernel);
    text += answer_line(
        is_ours ? "OUR MISTAKE" : "wrong",
        fmt::format("{} fails {}{}", kernel, id, is_ours ? "" : ", and so does the vendor's library"));
  }
  if (route.blamed.empty()) return text;
  return text +
         "  That most likely shows a wrong register layout in fpconform, and no fault of the board. The "
         "cases that\n"
         "  these kernels fail are skipped. Please send us the archive.\n";
}

std::string recordings_text(const std::vector<Recording>& recordings) {
  std::map<std::string, std::pair<int64_t, int64_t>> by_model;
  for (const Recording& each : recordings) {
    by_model[each.model].first += each.samples;
    by_model[each.model].second += each.matching;
  }
  std::string text;
  for (const auto& [model, counts] : by_model) {
    text += answer_line(
        "inner products",
        model.empty()
            ? fmt::format("{} recorded, for which there is no model yet", counts.first)
            : fmt::format("{} recorded, and {} have the bits of {}", counts.first, counts.second, model));
  }
  return text;
}

std::string findings_text(const Qualification& found) {
  std::string text;
  for (const BackendInfo& backend : found.absent)
    text += printable(fmt::format("{} is unavailable: {}", backend.name, backend.reason)) + "\n";
  for (const RouteStudy& route : found.routes) {
    const BackendInfo& backend = route.backend;
    text += "\n" +
            printable(fmt::format("{} on {}{}", backend.name, backend.target,
                                  backend.device.empty() ? "" : ": " + backend.device)) +
            "\n";
    if (route.layouts) text += layouts_text(route, *route.layouts);
    for (const auto& [question, reason] : route.probe.left_out)
      text += answer_line(question, "not measured: " + reason);
    text += recordings_text(route.recordings);
    if (backend.evidence == Evidence::emulated &&
        !is_required_as_emulated(backend, found.report.required_targets))
      text += answer_line("emulated",
                          fmt::format("to qualify it as a simulator, add --require-target {}:emulated",
                                      normalized(backend.target)));
  }
  return text;
}

std::string bins_text(const RunReport& report) {
  std::string text;
  for (const BackendInfo& backend : report.backends) {
    const std::vector<CoverGroup> groups = coverage_of(report, backend.name);
    text += fmt::format("{}{}: {}\n", text.empty() ? "" : "\n", printable(backend.name),
                        coverage_headline(groups));
    for (const std::string& note : coverage_notes(groups, backend)) text += note + "\n";
    text += "\n" + coverage_table(groups);
  }
  return text;
}

Properties files_of(const Qualification& found) {
  Properties files{
      {"README.txt",
       fmt::format("Made by `fpconform qualify`, version {}. This archive holds:\n{}\n{}\n{}",
                   found.report.version, kContents, findings_text(found), terminal_report(found.report, {}))},
      {"report.html", html_report({&found.report, 1}, {""})},
      {std::string(kArchivedReport), json_report(found.report)},
      {"coverage.txt", bins_text(found.report)}};
  for (const RouteStudy& route : found.routes) {
    const std::string name = file_name_for(route.backend.name);
    if (!route.probe.declaration.empty())
      files.emplace_back("declarations/" + name + ".toml", declaration_file_text(route.probe.declaration));
    for (const Recording& each : route.recordings)
      files.emplace_back(fmt::format("captures/{}/{}.safetensors", name, file_name_for(each.name)),
                         each.bytes);
  }
  for (const std::string& path : found.reproducer_files) {
    std::ifstream file(path, std::ios::binary);
    files.emplace_back(std::filesystem::path(path).generic_string(),
                       std::string(std::istreambuf_iterator<char>(file), {}));
  }
  return files;
}

}  // namespace

ExitCode qualify_and_archive(const Arguments& arguments, const Installation& installation,
                             const std::atomic<bool>& interrupted) {
  check_writable(arguments.archive);
  if (!arguments.outputs.journal.empty()) check_writable(arguments.outputs.journal);
  if (arguments.outputs.journal == arguments.archive)
    throw UsageError("--to and --journal name the same file: give each its own");
  Resumption resumption(arguments);
  Qualification found;
  {
    ProgressBar bar;
    found = qualify(
        arguments.run, installation, interrupted, tell,
        [&](const Result& latest, const Headway& headway) { bar.update(latest, headway); },
        resumption.checkpoints());
  }
  if (found.report.backends.empty()) {
    print(fmt::format("{}No {} was found, so nothing was judged and no archive is written.\n",
                      findings_text(found), arguments.run.backends.empty() ? "GPU" : "device"));
    return found.exit_code();
  }
  add_commands(arguments, found.report);
  print(findings_text(found) + "\n" + terminal_report(found.report, style_of(arguments)));
  write_atomically(arguments.archive, zip_archive(files_of(found)));
  print(
      fmt::format("\nWrote {}, which holds what there is of:\n{}", printable(arguments.archive), kContents));
  resumption.finish(found.report, interrupted);
  return found.exit_code();
}

}  // namespace fpconform
