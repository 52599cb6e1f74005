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

void check_target(const RunReport& report, const std::string& target, std::vector<std::string>& unmet) {
  std::map<std::string, const BackendInfo*> providers;
  for (const BackendInfo& backend : report.backends) {
    if (provides(backend, target)) providers[backend.name] = &backend;
  }
  if (providers.empty()) {
    unmet.push_back(absence(report, target));
    return;
  }

  check_other_devices(report, target, unmet);
  if (!report.shard.is_whole() && std::ranges::none_of(providers, [](const auto& each) {
        return each.second->evidence == Evidence::hardware;
      }))
    unmet.push_back(fmt::format("{} is only emulated here", target));

  std::map<std::string, bool> passed_by_operation;
  std::vector<const Result*> missed;
  bool any_pass = false;
  for (const Result& result : report.results) {
    const auto provider = providers.find(result.backend);
    if (provider == providers.end()) continue;
    const bool passed = result.status == Status::pass && result.evidence == Evidence::hardware;
    const bool documented = !result.was_withheld && matches_any(provider->second->documented, result.id);
    any_pass = any_pass || passed;
    if (documented || passed) passed_by_operation[result.operation()] |= passed;
    if (result.status == Status::skipped || (documented && result.status == Status::unsupported))
      missed.push_back(&result);
  }
  if (!missed.empty()) {
    unmet.push_back(fmt::format("{} did not run {} of the cases that it must, such as {}: {}", target,
                                missed.size(), missed.front()->id, missed.front()->reason));
  }
  std::vector<std::string> lacking;
  for (const auto& [operation, passed] : passed_by_operation) {
    if (!passed) lacking.push_back(operation);
  }
  if (report.shard.is_whole() && (!lacking.empty() || !any_pass)) {
    unmet.push_back(fmt::format("{} has no pass on hardware for {}", target,
                                lacking.empty() ? "any case" : join(lacking, ", ")));
  }
}

}  // namespace

bool provides(const BackendInfo& backend, const std::string& target) {
  const std::string name = normalized(backend.plain_name());
  return backend.available &&
         (normalized(backend.target) == target || name == target || name.starts_with(target + ":"));
}

std::vector<std::string> unmet_requirements(const RunReport& report) {
  std::vector<std::string> unmet;
  for (const std::string& target : report.required_targets) check_target(report, target, unmet);
  return unmet;
}

}  // namespace fpconform
