#include "framework/setup.h"

#include <fmt/format.h>

#include <map>

#include "framework/error.h"

namespace fpconform {
namespace {

Properties whole_setup(const RunReport& report, Sameness sameness) {
  Properties setup = setup_of(report);
  setup.emplace_back("--explore", std::to_string(report.reach.explore));
  setup.emplace_back("--shape", join(texts_of(report.reach.shapes, shape_text), " "));
  setup.emplace_back("the command", report.is_qualification ? "qualify" : "run");
  setup.emplace_back("--coverage", report.counts_coverage ? "on" : "off");
  setup.emplace_back("backends", join(texts_of(report.backends, &BackendInfo::name), ", "));
  for (const BackendInfo& backend : report.backends) {
    for (const auto& [key, value] : setup_of(backend)) setup.emplace_back(backend.name + " " + key, value);
  }
  for (const BackendInfo& backend : report.backends) {
    setup.emplace_back("the build of " + backend.name, backend.build);
    if (sameness == Sameness::of_shards) continue;
    setup.emplace_back("the digest of the libraries of " + backend.name, backend.libraries);
    setup.emplace_back("the board of " + backend.name, backend.board);
  }
  setup.emplace_back("the digest of the selected cases", report.selection);
  return setup;
}

}  // namespace

Properties setup_of(const BackendInfo& backend) {
  if (!backend.available) return {{"state", "unavailable: " + backend.reason}};
  Properties setup{{"state", "available"},
                   {"target", backend.target},
                   {"device", backend.device},
                   {"evidence", std::string(name_of(backend.evidence))}};
  for (const auto& [library, version] : backend.versions) setup.emplace_back(library + " version", version);
  for (const auto& [key, value] : backend.declaration.entries()) setup.emplace_back("declared " + key, value);
  for (const auto& [key, value] : backend.limits.entries()) setup.emplace_back("limit " + key, value);
  return setup;
}

Properties setup_of(const RunReport& report) {
  return {{"fpconform", report.version},
          {"tier", report.from_files ? "" : std::string(name_of(report.tier))},
          {"seed", report.from_files ? "" : std::to_string(report.seed)},
          {"patterns", join(report.patterns, " ")},
          {"required targets", join(report.required_targets, ", ")},
          {"--repeat", std::to_string(report.repeat)},
          {"--duration", fmt::format("{}s", report.duration)}};
}

std::vector<Difference> differences(const Properties& before, const Properties& after) {
  std::vector<Difference> all;
  std::map<std::string, size_t> index;
  const auto entry = [&](const std::string& key) -> Difference& {
    const auto [place, added] = index.try_emplace(key, all.size());
    return added ? all.emplace_back(Difference{key}) : all[place->second];
  };
  for (const auto& [key, value] : before) entry(key).before = value;
  for (const auto& [key, value] : after) entry(key).after = value;
  std::erase_if(all, [](const Difference& each) { return each.before == each.after; });
  return all;
}

void check_same_setup(Sameness sameness, const RunReport& one, const std::string& one_name,
                      const RunReport& other, const std::string& other_name) {
  const std::vector<Difference> found = differences(whole_setup(one, sameness), whole_setup(other, sameness));
  if (found.empty()) return;
  const auto& [key, before, after] = found.front();
  throw UsageError(fmt::format("{} is '{}' in {} and '{}' in {}", key, before, one_name, after, other_name));
}

}  // namespace fpconform
