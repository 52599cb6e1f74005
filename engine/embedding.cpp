#include "engine/embedding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>
#include <set>

#include "engine/gate/gate.h"
#include "engine/run/reach.h"
#include "engine/settings_file.h"
#include "engine/verify/verify.h"
#include "framework/error.h"

namespace fpconform {
namespace {

constexpr std::string_view kDeclare = "declare.";
constexpr std::string_view kImplied = "implied.";

bool is_declaration(const std::string& key) {
  return key == "default_accumulator" || key == "accumulator" || key == "declare" || key == "like" ||
         key == "worst_case" || key == "must_catch" || key.starts_with(kDeclare) || key.starts_with(kImplied);
}

}  // namespace

RunOptions options_from(const Properties& settings) {
  RunOptions options{.backend = {.in_process = true}};
  Properties& declared = options.backend.declared;
  std::string default_accumulator = "fp32";
  Properties presets;
  Properties implied;
  bool is_worst_case = false;
  for (const auto& [key, value] : settings) {
    if (key == "tier") {
      options.tier = parse<Tier>(key, value);
    } else if (key == "seed") {
      options.seed = static_cast<uint64_t>(parse_integer(key, value, 0, std::numeric_limits<int64_t>::max()));
    } else if (key == "explore") {
      options.reach.explore = parse_integer(key, value, 0, Reach::kMostExplored);
    } else if (key == "shape") {
      if (split(value, ';').empty()) throw UsageError("the shape is empty: write it like 1x7168x2112");
      for (const std::string& shape : split(value, ';')) options.reach.shapes.push_back(parse_shape(shape));
    } else if (key == "shrink") {
      options.shrinks = parse_choice(key, value, {"false", "true"}) == 1;
    } else if (key == "waivers") {
      options.waiver_files.push_back(value);
    } else if (key == "declare") {
      // As on the command line, what is named directly wins over the file.
      const Properties from_file = read_declaration_file(value);
      declared.insert(declared.begin(), from_file.begin(), from_file.end());
    } else if (key == "default_accumulator") {
      default_accumulator = value;
    } else if (key.starts_with(kImplied)) {
      implied.emplace_back(key.substr(kImplied.size()), value);
    } else if (key == "like") {
      for (const std::string& name : split(value, ',')) presets.emplace_back(key, name);
    } else if (key == "worst_case") {
      is_worst_case = parse_choice(key, value, {"false", "true"}) == 1;
    } else if (is_declaration(key)) {
      declared.emplace_back(key.starts_with(kDeclare) ? key.substr(kDeclare.size()) : key, value);
    } else {
      throw UsageError(
          fmt::format("unknown option '{}': use tier, seed, explore, shape, shrink, like, accumulator, "
                      "declare, worst_case, "
                      "must_catch or waivers",
                      key));
    }
  }
  declared.insert(declared.begin(), presets.begin(), presets.end());
  declared.insert(declared.begin(), implied.begin(), implied.end());
  if (is_worst_case) declared.emplace_back("sums", "worst-case");
  if (default_accumulator != "fp32") declared.insert(declared.begin(), {"accumulator", default_accumulator});
  return options;
}

Installation installation_of(const fpconform_backend& backend, const std::string& name) {
  return {.embedded = &backend, .built_ins = {{.name = name}}};
}

RunReport judge_in_memory(const Dump& dump, const Properties& settings, const std::string& how,
                          const Diagnostics& diagnostics) {
  Properties declaring;
  Hints hints{.how = how, .refuses_unused = true};
  std::string ran_on;
  for (const auto& setting : settings) {
    if (setting.first == "ran_on") {
      ran_on = setting.second;
    } else {
      (is_declaration(setting.first) ? declaring : hints.values).push_back(setting);
    }
  }
  const BackendInfo backend = files_backend(ran_on, declaration_of(options_from(declaring).backend.declared));
  RunReport report{.from_files = true,
                   .backends = {backend},
                   .results = {judge_dump(dump, hints, backend.declaration, diagnostics)},
                   .planned = 1};
  report.results.front().backend = backend.name;
  report.results.front().evidence = backend.evidence;
  require_targets(report, {});
  decide(report);
  if (!report.unmet_requirements.empty() && report.results.front().status == Status::pass) {
    report.unmet_requirements = {
        fmt::format("{} is named by FPCONFORM_REQUIRE_TARGET, and these outputs are from {}: if they were "
                    "made elsewhere, give {}",
                    join(report.required_targets, ", "), ran_on.empty() ? "no named hardware" : ran_on,
                    fmt::format(fmt::runtime(how), "ran_on", "TARGET"))};
  }
  return report;
}

RunReport joined(std::vector<std::pair<RunReport, std::string>> reports) {
  RunReport all{.version = FPCONFORM_VERSION, .from_files = true};
  note_start(all, {});
  std::map<std::string, std::string> names;  // of the backends, by all that describes them
  std::set<std::pair<std::string, std::string>> taken;
  for (auto& [report, suffix] : reports) {
    BackendInfo backend = report.backends.at(0);
    const auto [known, is_new] = names.try_emplace(
        fmt::format("{} {} {} {} {}", backend.name, backend.target, backend.device,
                    backend.declaration.entries(), backend.limits.entries()),
        all.backends.empty() ? backend.name : fmt::format("{}-{}", backend.name, all.backends.size() + 1));
    backend.name = known->second;
    if (is_new) all.backends.push_back(backend);
    if (!report.from_files)
      std::tie(all.from_files, all.tier, all.seed) = std::tuple(false, report.tier, report.seed);
    for (Result& result : report.results) {
      result.backend = backend.name;
      if (!suffix.empty()) result.id += "/" + suffix;
      const std::string id = result.id;
      for (int count = 2; !taken.emplace(result.backend, result.id).second; ++count)
        result.id = fmt::format("{}#{}", id, count);
      result.position = std::ssize(all.results);
      all.results.push_back(std::move(result));
    }
    for (AppliedWaiver& waiver : report.waivers) {
      waiver.backend = backend.name;
      all.waivers.push_back(std::move(waiver));
    }
    for (const std::string& pattern : report.patterns) {
      if (!contains(all.patterns, pattern)) all.patterns.push_back(pattern);
    }
    all.faults.insert(all.faults.end(), report.faults.begin(), report.faults.end());
    all.planned += report.planned;
    all.seconds += report.seconds;
  }
  all.selected = all.planned;
  decide(all);
  return all;
}

}  // namespace fpconform
