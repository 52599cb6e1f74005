#include "engine/embedding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>
#include <set>

#include "engine/declaring.h"
#include "engine/gate/gate.h"
#include "engine/gate/targets.h"
#include "engine/run/reach.h"
#include "engine/run/time_budget.h"
#include "engine/verify/verify.h"
#include "engine/verify/weakness.h"
#include "framework/error.h"

namespace fpconform {

RunOptions options_from(const Properties& settings) {
  RunOptions options{.backend = {.in_process = true}};
  Declaring declaring;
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
    } else if (!declaring.add(key, value)) {
      throw UsageError(
          fmt::format("unknown option '{}': use tier, seed, explore, shape, shrink, like, accumulator, "
                      "declare, worst_case, "
                      "must_catch or waivers",
                      key));
    }
  }
  options.backend.declared = declaring.keys();
  return options;
}

RunOptions options_of_whole_run(Properties settings) {
  std::chrono::seconds budget{0};
  for (const auto& [key, value] : settings) {
    if (key == "budget") budget = parse_duration(key, value);
  }
  std::erase_if(settings, [](const auto& each) { return each.first == "budget"; });
  RunOptions options = options_from(settings);
  options.budget = budget;
  return options;
}

Installation installation_of(const fpconform_backend& backend, const std::string& name) {
  return {.embedded = &backend, .built_ins = {{.name = name}}};
}

LoneCall::LoneCall(const Properties& settings, Syntax syntax) : syntax_(std::move(syntax)) {
  Declaring declaring;
  bool is_emulated = false;
  for (const auto& [key, value] : settings) {
    if (key == "ran_on") {
      ran_on_ = value;
    } else if (key == "evidence") {
      is_emulated = parse_choice(key, value, {"hardware", "emulated"}) == 1 || is_emulated;
    } else if (key == "allow_weak") {
      allows_weak_ = parse_choice(key, value, {"false", "true"}) == 1;
    } else if (!declaring.add(key, value)) {
      other_settings_.emplace_back(key, value);
    }
  }
  backend_ = files_backend(ran_on_, declaring.keys());
  if (is_emulated) backend_.evidence = Evidence::emulated;
}

RunReport LoneCall::report_on(Result result) const {
  if (!allows_weak_ && lets_gross_errors_pass(result)) fail_as_too_weak(result, syntax_.allow_weak);
  result.backend = backend_.name;
  result.evidence = backend_.evidence;
  RunReport report{.from_files = true, .backends = {backend_}, .results = {std::move(result)}, .planned = 1};
  require_targets(report, {});
  decide(report);
  if (report.unmet_requirements.empty()) return report;
  const std::string required = join(report.required_targets, ", ");
  const auto is_named = [&](const std::string& target) {
    return requirement_of(target).name == normalized(ran_on_);
  };
  if (!std::ranges::all_of(report.required_targets, is_named)) {
    report.unmet_requirements = {
        fmt::format("{} is named by FPCONFORM_REQUIRE_TARGET, and these outputs are from {}: if they were "
                    "made elsewhere, give {}",
                    required, ran_on_.empty() ? "no named hardware" : ran_on_,
                    fmt::format(fmt::runtime(syntax_.setting), "ran_on", "TARGET"))};
  } else if (backend_.evidence == Evidence::emulated &&
             contains(report.required_targets, normalized(ran_on_))) {
    report.unmet_requirements = {normalized(ran_on_) + " is only emulated here"};
  }
  return report;
}

RunReport report_on_tensors(const Dump& dump, const Properties& settings, const Syntax& syntax,
                            const Diagnostics& diagnostics) {
  const LoneCall call(settings, syntax);
  const Hints hints{.values = call.other_settings(), .how = syntax.setting, .refuses_unused = true};
  return call.report_on(
      verify_dump(dump, hints, call.backend().declaration, diagnostics,
                  {.weak = call.allows_weak() ? WeakVerdicts::allowed : WeakVerdicts::explained,
                   .target = call.backend().target}));
}

RunReport joined(std::vector<std::pair<RunReport, std::string>> reports,
                 const std::vector<std::string>& required_targets) {
  RunReport all{.version = FPCONFORM_VERSION, .from_files = true};
  note_start(all, required_targets);
  std::map<std::string, std::string> names;  // each backend's, by all that describes it
  std::set<std::pair<std::string, std::string>> taken;
  for (auto& [report, suffix] : reports) {
    BackendInfo backend = report.backends.at(0);
    const auto [known, is_new] = names.try_emplace(
        fmt::format("{} {} {} {} {} {}", backend.name, backend.target, backend.device,
                    name_of(backend.evidence), backend.declaration.entries(), backend.limits.entries()),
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
    add_new(all.patterns, report.patterns);
    all.faults.insert(all.faults.end(), report.faults.begin(), report.faults.end());
    all.planned += report.planned;
    all.budget = std::max(all.budget, report.budget);
    all.seconds += report.seconds;
  }
  all.selected = all.planned;
  decide(all);
  return all;
}

}  // namespace fpconform
