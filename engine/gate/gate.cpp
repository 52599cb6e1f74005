#include "engine/gate/gate.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <cstdlib>
#include <ctime>
#include <mutex>
#include <utility>

#include "engine/gate/targets.h"
#include "framework/platform/machine.h"

namespace fpconform {
namespace {

bool has_every_result(const RunReport& report) { return report.complete(); }
bool could_read_every_file(const RunReport& report) {
  return std::ranges::none_of(report.results, &Result::was_unreadable);
}
bool has_no_failure(const RunReport& report) {
  return std::ranges::none_of(report.results, fails_run, &Result::status);
}
bool kept_its_backends(const RunReport& report) { return report.faults.empty(); }
bool is_as_declared(const RunReport& report) { return report.count(Agreement::differs) == 0; }
// A plain run may stop at its budget, but a qualification speaks for all of its cases.
bool qualified_on_every_case(const RunReport& report) {
  return !report.is_qualification || report.left_out() == 0;
}
bool met_its_targets(const RunReport& report) { return report.unmet_requirements.empty(); }
// A waived case was judged and behaved as expected, so rerunning one alone is not a skip.
bool judged_something(const RunReport& report) {
  return report.count(Status::pass) + report.count(Status::waived) > 0;
}

struct Requirement {
  bool (*holds)(const RunReport& report);
  ExitCode otherwise;
  bool is_about_cases = false;  // `compare` has its own rule for those: no worse than the baseline
};

// The first that does not hold gives the exit code. docs/running.md has the same table.
constexpr std::array<Requirement, 8> kRequirements{{
    {has_every_result, ExitCode::interrupted},
    {could_read_every_file, ExitCode::usage},
    {has_no_failure, ExitCode::failed, true},
    {kept_its_backends, ExitCode::failed},
    {is_as_declared, ExitCode::failed},
    {qualified_on_every_case, ExitCode::interrupted},
    {met_its_targets, ExitCode::target_unmet},
    {judged_something, ExitCode::nothing_judged, true},
}};

struct TakenOver {
  std::mutex mutex;
  std::vector<std::string> targets;
};

TakenOver& taken_over() {
  static TakenOver taken;
  return taken;
}

}  // namespace

ExitCode exit_code_of(const RunReport& report) {
  for (const Requirement& requirement : kRequirements) {
    if (!requirement.holds(report)) return requirement.otherwise;
  }
  return ExitCode::passed;
}

ExitCode exit_code_apart_from_cases(const RunReport& report) {
  for (const Requirement& requirement : kRequirements) {
    if (!requirement.is_about_cases && !requirement.holds(report)) return requirement.otherwise;
  }
  return ExitCode::passed;
}

Status status_of_lone_result(const RunReport& report) {
  const bool is_red = report.exit_code != ExitCode::passed && report.exit_code != ExitCode::nothing_judged;
  return is_red ? Status::fail : report.results.front().status;
}

std::vector<std::string> targets_of_variable() {
  const char* const variable = std::getenv("FPCONFORM_REQUIRE_TARGET");
  return split(variable == nullptr ? "" : variable, ',');
}

void require_targets(RunReport& report, const std::vector<std::string>& targets) {
  std::vector<std::string> of_variable = targets_of_variable();
  {
    const std::scoped_lock lock(taken_over().mutex);
    std::erase_if(of_variable,
                  [](const std::string& target) { return contains(taken_over().targets, target); });
  }
  add_new(report.required_targets, split(join(targets, ",") + "," + join(of_variable, ","), ','));
}

std::vector<std::string> take_over_targets(std::vector<std::string> targets) {
  const std::scoped_lock lock(taken_over().mutex);
  return std::exchange(taken_over().targets, std::move(targets));
}

void decide(RunReport& report) {
  report.unmet_requirements = unmet_requirements(report);
  report.met_by_emulation = met_by_emulation(report);
  report.exit_code = exit_code_of(report);
}

void note_start(RunReport& report, const std::vector<std::string>& required_targets) {
  require_targets(report, required_targets);
  report.started = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)));
  report.hosts = {{platform::host_name(), platform::system_name()}};
}

void conclude(RunReport& report, std::chrono::steady_clock::time_point start) {
  decide(report);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace fpconform
