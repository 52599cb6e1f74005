#include "reports/summary.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "framework/accumulator.h"
#include "framework/digest.h"
#include "framework/setup.h"
#include "reports/coverage_text.h"
#include "reports/wording.h"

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
  for (const Result& result : report.results) {
    if (result.lacks != Lack::unsaid)
      digest.add(fmt::format("{} lacks {}", result.id, name_of(result.lacks)));
  }
  for (const BackendInfo& backend : report.backends) {
    for (const ProbeRow& row : backend.probed)
      digest.add(fmt::format("{} {}", probe_row_text(row), name_of(row.agreement)));
    if (report.counts_coverage) digest.add(coverage_table(coverage_of(report, backend.name)));
  }
  return digest.text();
}

std::string time_text(double seconds) {
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.1f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

// Returns the families, such as matmul/e4m3-e4m3-f32, of which the budget let no case run.
std::string families_left_out(const RunReport& report) {
  constexpr size_t kMostNamed = 6;
  const auto family_of = [](const std::string& id) { return id.substr(0, id.find('/', id.find('/') + 1)); };
  std::set<std::string> settled;
  for (const Result& result : report.results) {
    if (result.evidence != Evidence::none) settled.insert(family_of(result.id));
  }
  std::vector<std::string> families;
  for (const Result& result : report.results) {
    if (result.was_left_out && settled.insert(family_of(result.id)).second)
      families.push_back(family_of(result.id));
  }
  const size_t rest = families.size() - std::min(families.size(), kMostNamed);
  families.resize(families.size() - rest);
  return join(families, ", ") + (rest == 0 ? "" : fmt::format(" and {} more", rest));
}

Caveat budget_caveat(const RunReport& report) {
  const std::string families = families_left_out(report);
  return {"Limited",
          fmt::format("The budget of {} left out {} of {} cases, which prove nothing.{}{}",
                      time_text(static_cast<double>(report.budget)), report.left_out(), report.results.size(),
                      report.is_qualification ? " This is no qualification until --resume has run them." : "",
                      families.empty() ? "" : " No case ran of:"),
          families};
}

std::string lacks_text(const RunReport& report) {
  if (report.count(Lack::unsaid) == report.count(Status::unsupported)) return {};
  constexpr std::array kWords{"not on the chip", "without a kernel", "for a reason not given"};
  std::vector<std::string> parts;
  for (size_t i = 0; i < kWords.size(); ++i) {
    if (const int64_t count = report.count(static_cast<Lack>(i)); count > 0)
      parts.push_back(fmt::format("{} {}", count, kWords[i]));
  }
  return " (" + join(parts, ", ") + ")";
}

void add_probes_and_coverage(const RunReport& report, std::vector<Caveat>& caveats) {
  for (const BackendInfo& backend : report.backends) {
    for (const ProbeRow& row : backend.probed) {
      if (row.agreement == Agreement::differs)
        caveats.push_back({"Differs", "What was measured is not what is declared:",
                           (report.backends.size() > 1 ? backend.name + " " : "") + probe_row_text(row)});
    }
  }
  BinCounts bins;
  for (const BackendInfo& backend : report.backends) {
    const BinCounts of_backend = count_bins(coverage_of(report, backend.name));
    bins.hit += of_backend.hit;
    bins.empty += of_backend.empty;
  }
  if (bins.empty > 0)
    caveats.push_back({"Uncovered", fmt::format("No input met the corner of {} of the {} reachable bins.",
                                                bins.empty, bins.reachable())});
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

std::vector<Caveat> verdict_caveats_of(const RunReport& report) {
  std::vector<Caveat> caveats;
  if (report.left_out() > 0) caveats.push_back(budget_caveat(report));
  if (!report.met_by_emulation.empty())
    caveats.push_back({"Simulated", "A simulator met this required target, and no hardware did:",
                       join(report.met_by_emulation, ", ")});
  if (const int64_t open = report.count(Agreement::cannot_tell); open > 0) {
    const int64_t questions = open + report.count(Agreement::agrees) + report.count(Agreement::differs);
    caveats.push_back(
        {"Unconfirmed",
         fmt::format("On {} of {} questions, the probe cannot tell whether the declaration is true.", open,
                     questions)});
  }
  return caveats;
}

std::vector<Caveat> caveats_of(const RunReport& report) {
  std::vector<Caveat> caveats;
  add_probes_and_coverage(report, caveats);
  std::ranges::move(verdict_caveats_of(report), std::back_inserter(caveats));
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
  add_count("Chip lacks", report.count(Lack::hardware), "need an instruction that the chip lacks");
  add_count("No kernel", report.count(Lack::kernel), "have no kernel, so the chip is untested there");
  add_count("Unsupported", report.count(Lack::unsaid),
            "were declined by a backend that does not say whether the chip or a kernel is lacking");
  add_count("Skipped", report.count(Status::skipped) - report.left_out(), "had no device, runtime or output");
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
    const auto status = static_cast<Status>(i);
    if (const int64_t count = report.count(status); count > 0)
      counts.push_back(fmt::format("{} {}{}", count, name_of(status),
                                   status == Status::unsupported ? lacks_text(report) : ""));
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
