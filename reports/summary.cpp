#include "reports/summary.h"

#include <fmt/format.h>

#include <map>

#include "framework/accumulator.h"
#include "framework/digest.h"
#include "framework/setup.h"

namespace fpconform {
namespace {

// Ties a printed page to its JSON. Times and hosts are left out, so a merged or resumed run has that of a
// plain one.
std::string fingerprint_of(const RunReport& report) {
  Digest digest;
  const auto add_setup = [&](Properties setup) {
    std::ranges::sort(setup);
    for (const auto& [key, value] : setup) digest.add(fmt::format("{}={}", key, value));
  };
  add_setup(setup_of(report));
  for (const BackendInfo& backend : report.backends) add_setup(setup_of(backend));
  for (const Result& result : report.results)
    digest.add(fmt::format("{} {} {} {} {}", result.backend, result.id, name_of(result.status), result.digest,
                           result.verdict.wrong));
  return digest.text();
}

std::string time_text(double seconds) {
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.1f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

void add_scope(const RunReport& report, std::vector<Caveat>& caveats) {
  if (std::ssize(report.results) < report.planned) {
    caveats.push_back({"Interrupted", fmt::format("Only {} of {} cases have a result.", report.results.size(),
                                                  report.planned)});
  } else if (report.cut_short) {
    caveats.push_back({"Interrupted", "Every case has a result, but the run did not come to its end."});
  }
  for (const std::string& fault : report.faults)
    caveats.push_back({"Backend", "It failed outside any case:", fault});
  for (const std::string& unmet : report.unmet_requirements)
    caveats.push_back({"Required target", "It is not met:", unmet});
  if (!report.shard.is_whole()) {
    caveats.push_back(
        {"Partial",
         fmt::format("This is shard {}, with {} of {} cases. Merge all shards for a verdict on the run.",
                     report.shard.text(), report.planned, report.selected)});
  }
  if (!report.patterns.empty())
    caveats.push_back({"Filtered", "Only cases that match were run:", join(report.patterns, " ")});
  if (report.from_files) {
    caveats.push_back({"From files", "The outputs were handed over, so only their values were checked."});
  } else if (report.tier != Tier::full) {
    caveats.push_back(
        {"Reduced", fmt::format("The {} tier proves less than the full tier.", name_of(report.tier))});
  }
}

}  // namespace

std::vector<Caveat> caveats_of(const RunReport& report) {
  std::vector<Caveat> caveats;
  add_scope(report, caveats);
  std::vector<std::string> emulated;
  std::vector<std::string> unavailable;
  for (const BackendInfo& backend : report.backends) {
    if (!backend.limits.cases.empty())
      caveats.push_back({"Limited", "A backend takes only some cases:",
                         backend.name + " takes " + join(backend.limits.cases, " ")});
    if (!backend.available) unavailable.push_back(backend.name);
    if (backend.available && backend.evidence != Evidence::hardware) emulated.push_back(backend.name);
  }
  if (!emulated.empty())
    caveats.push_back({"Emulated", "These results say nothing about hardware:", join(emulated, ", ")});
  if (!unavailable.empty()) caveats.push_back({"Unavailable", "Nothing ran on:", join(unavailable, ", ")});
  const auto add_count = [&](const char* title, int64_t count, std::string_view text) {
    if (count > 0)
      caveats.push_back({title, fmt::format("{} of {} cases {}.", count, report.results.size(), text)});
  };
  add_count("Waived", report.count(Status::waived), "gave wrong outputs that a waiver excuses");
  add_count("Unsupported", report.count(Status::unsupported), "were declined by their backend");
  add_count("Skipped", report.count(Status::skipped), "had no device, runtime or output");
  add_count("Weak", report.count(Status::weak), "could hardly have failed, and count as no pass");
  add_count(
      "Varying",
      std::ranges::count_if(report.results, [](const Result& each) { return each.launches.differing > 0; }),
      "gave different bits from launch to launch");
  return caveats;
}

Properties facts_of(const RunReport& report) {
  Properties facts{{"fpconform", report.version}};
  if (!report.from_files)
    facts.insert(facts.end(),
                 {{"Tier", std::string(name_of(report.tier))}, {"Seed", std::to_string(report.seed)}});
  if (!report.required_targets.empty()) facts.emplace_back("Required", join(report.required_targets, ", "));
  if (report.repeat > 1 || report.duration > 0) {
    int64_t launches = 0;
    for (const Result& result : report.results) launches += result.launches.count;
    facts.emplace_back("Soak", fmt::format("{} launches", launches));
  }
  if (!report.started.empty()) facts.emplace_back("Started", report.started);
  facts.emplace_back("Took", time_text(report.seconds));
  if (!report.hosts.empty()) facts.emplace_back("Host", hosts_text(report));
  facts.emplace_back("Fingerprint", fingerprint_of(report));
  return facts;
}

std::string counts_text(const RunReport& report) {
  std::vector<std::string> counts;
  for (size_t i = 0; i < kNames<Status>.size(); ++i) {
    const int64_t count = report.count(static_cast<Status>(i));
    if (count > 0) counts.push_back(fmt::format("{} {}", count, kNames<Status>[i]));
  }
  if (const int64_t rest = report.planned - std::ssize(report.results); rest > 0)
    counts.push_back(fmt::format("{} never run", rest));
  return counts.empty() ? "no cases" : join(counts, ", ");
}

std::string hosts_text(const RunReport& report) {
  std::map<std::string, std::vector<std::string>> by_system;
  for (const Host& host : report.hosts) by_system[host.system].push_back(host.name);
  const auto describe = [](const auto& entry) { return join(entry.second, ", ") + " (" + entry.first + ")"; };
  return join(texts_of(by_system, describe), "; ");
}

DeclarationText declaration_text(const Declaration& declaration) {
  // The accumulator's name says all, unless some of its parameters were changed.
  const Properties as_named = Declaration{parse_accumulator(declaration.accumulator->name)}.entries();
  DeclarationText text;
  for (const auto& entry : declaration.entries()) {
    const auto& [key, value] = entry;
    if (key == "accumulator.name") {
      text.declared.push_back("accumulator=" + value);
    } else if (value == "any") {
      text.open.push_back(key);
    } else if (!key.starts_with("accumulator.") || !contains(as_named, entry)) {
      text.declared.push_back(fmt::format("{}={}", key, value));
    }
  }
  return text;
}

}  // namespace fpconform
