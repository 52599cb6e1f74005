#include "engine/gate/targets.h"

#include <fmt/format.h>

#include <map>

namespace fpconform {
namespace {

std::string absence(const RunReport& report, const std::string& target) {
  if (report.backends.empty()) return target + " ran nothing: no output was judged";
  const std::vector<std::string> found = texts_of(report.backends, [](const BackendInfo& backend) {
    return backend.name + (backend.available ? " runs on " + backend.target : " is unavailable");
  });
  return fmt::format("{} is absent from the backends of this run: {}", target, join(found, ", "));
}

// A board that does not open cannot say what it is, and may well be one of those that are required.
void check_other_devices(const RunReport& report, const std::string& target,
                         std::vector<std::string>& unmet) {
  const auto family = [](const BackendInfo& backend) {
    const std::string name = backend.plain_name();
    return name.substr(0, name.find(':'));
  };
  for (const BackendInfo& backend : report.backends) {
    if (backend.available || backend.name == backend.plain_name()) continue;
    const auto is_sibling = [&](const BackendInfo& other) {
      return family(other) == family(backend) && provides(other, target);
    };
    if (std::ranges::any_of(report.backends, is_sibling))
      unmet.push_back(fmt::format("{} did not run on {}: {}", target, backend.name, backend.reason));
  }
}

// The map has each operation that is documented or has passed.
void check_passes(const std::map<std::string, bool>& passed_by_operation, const RequiredTarget& required,
                  std::vector<std::string>& unmet) {
  std::vector<std::string> lacking;
  for (const auto& [operation, passed] : passed_by_operation) {
    if (!passed) lacking.push_back(operation);
  }
  if (lacking.empty() && !passed_by_operation.empty()) return;
  unmet.push_back(fmt::format("{} has no pass{} for {}", required.name,
                              required.may_be_emulated ? "" : " on hardware",
                              lacking.empty() ? "any case" : join(lacking, ", ")));
}

std::vector<std::string> shortfalls_of(const RunReport& report, const RequiredTarget& required) {
  const std::string& target = required.name;
  std::vector<std::string> unmet;
  std::map<std::string, const BackendInfo*> providers;
  for (const BackendInfo& backend : report.backends) {
    if (provides(backend, target)) providers[backend.name] = &backend;
  }
  if (providers.empty()) return {absence(report, target)};

  check_other_devices(report, target, unmet);
  if (!report.shard.is_whole() && std::ranges::none_of(providers, [&](const auto& each) {
        return required.is_met_by(each.second->evidence);
      }))
    unmet.push_back(fmt::format("{} is only emulated here", target));

  std::map<std::string, bool> passed_by_operation;
  std::vector<const Result*> missed;
  for (const Result& result : report.results) {
    const auto provider = providers.find(result.backend);
    if (provider == providers.end()) continue;
    const bool passed = result.status == Status::pass && required.is_met_by(result.evidence);
    const bool documented = !result.was_withheld && matches_any(provider->second->documented, result.id);
    if (documented || passed) passed_by_operation[result.operation()] |= passed;
    // A budget is the user's own limit, as a tier is. Each documented operation still needs its pass.
    if (result.was_left_out) continue;
    if (result.status == Status::skipped || (documented && result.status == Status::unsupported))
      missed.push_back(&result);
  }
  if (!missed.empty()) {
    unmet.push_back(fmt::format("{} did not run {} of the cases that it must, such as {}: {}", target,
                                missed.size(), missed.front()->id, missed.front()->reason));
  }
  if (report.shard.is_whole()) check_passes(passed_by_operation, required, unmet);
  return unmet;
}

}  // namespace

RequiredTarget requirement_of(const std::string& target) {
  constexpr std::string_view kSuffix = ":emulated";
  if (target == kSuffix || !target.ends_with(kSuffix)) return {target};
  return {target.substr(0, target.size() - kSuffix.size()), true};
}

bool provides(const BackendInfo& backend, const std::string& target) {
  const std::string wanted = requirement_of(target).name;
  const std::string name = normalized(backend.plain_name());
  return backend.available &&
         (normalized(backend.target) == wanted || name == wanted || name.starts_with(wanted + ":"));
}

std::vector<std::string> unmet_requirements(const RunReport& report) {
  std::vector<std::string> unmet;
  for (const std::string& target : report.required_targets)
    add_new(unmet, shortfalls_of(report, requirement_of(target)));
  return unmet;
}

std::vector<std::string> met_by_emulation(const RunReport& report) {
  std::vector<std::string> names;
  for (const std::string& target : report.required_targets) {
    const RequiredTarget required = requirement_of(target);
    if (required.may_be_emulated && shortfalls_of(report, required).empty() &&
        !shortfalls_of(report, {required.name}).empty())
      names.push_back(required.name);
  }
  return names;
}

}  // namespace fpconform
