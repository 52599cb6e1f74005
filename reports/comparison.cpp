#include "reports/comparison.h"

#include <fmt/format.h>

#include <map>

#include "reports/summary.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

bool ran(const Result& result) {
  return result.status != Status::unsupported && result.status != Status::skipped;
}

bool is_wrong(const Result& result) { return is_failure(result.status) || result.status == Status::waived; }

// Other inputs give other bits, and other numbers of wrong outputs.
enum class Inputs : uint8_t { same, other };

std::optional<ChangeKind> between_wrong(const Result& before, const Result& after, Inputs inputs) {
  const bool alike = before.verdict.findings == after.verdict.findings;
  if (before.status == Status::waived && is_failure(after.status)) return ChangeKind::regression;
  if (before.status != after.status || (inputs == Inputs::same && !alike)) return ChangeKind::other;
  return std::nullopt;
}

std::optional<ChangeKind> between_right(const Result& before, const Result& after, Inputs inputs) {
  if (before.status != Status::weak && after.status == Status::weak) return ChangeKind::lost_support;
  if (before.status == Status::weak && after.status != Status::weak) return ChangeKind::gained_support;
  const bool varied = before.launches.differing > 0;
  const bool varies = after.launches.differing > 0;
  const bool comparable =
      inputs == Inputs::same && !varied && !before.digest.empty() && !after.digest.empty();
  if (comparable && (varies || before.digest != after.digest)) return ChangeKind::bits;
  if (before.status != after.status) return ChangeKind::other;
  return std::nullopt;
}

std::optional<ChangeKind> kind_of(const Result& before, const Result& after, Inputs inputs) {
  if (!ran(after)) return ran(before) ? std::optional(ChangeKind::lost_support) : std::nullopt;
  if (!ran(before)) return is_failure(after.status) ? ChangeKind::regression : ChangeKind::gained_support;
  if (!is_wrong(before) && is_wrong(after)) return ChangeKind::regression;
  if (before.evidence == Evidence::hardware && after.evidence == Evidence::emulated)
    return ChangeKind::lost_support;
  if (is_wrong(after)) return between_wrong(before, after, inputs);
  if (is_wrong(before)) return after.status == Status::weak ? ChangeKind::lost_support : ChangeKind::fix;
  return between_right(before, after, inputs);
}

// Backends go by their names. Two runs of one backend each are held against each other whatever it is called.
std::string key_of(const std::string& backend, const RunReport& before, const RunReport& after) {
  return before.backends.size() == 1 && after.backends.size() == 1 ? "" : backend;
}

Properties environment_of(const RunReport& report, const RunReport& before, const RunReport& after) {
  Properties environment = setup_of(report);
  environment.emplace_back("shard", report.shard.is_whole() ? "" : report.shard.text());
  environment.emplace_back("host", hosts_text(report));
  for (const BackendInfo& backend : report.backends) {
    const std::string key = key_of(backend.name, before, after);
    const auto has_it = [&](const RunReport& run) {
      return std::ranges::any_of(run.backends, [&](const BackendInfo& other) {
        return other.available && key_of(other.name, before, after) == key;
      });
    };
    const std::string prefix = key.empty() ? "" : key + " ";
    if (key.empty()) environment.emplace_back("backend", backend.name);
    Properties setup = setup_of(backend);
    for (const ProbeRow& row : backend.probed) setup.emplace_back("measured " + row.question, row.measured);
    // If only one run has the backend, its state says all.
    if (!has_it(before) || !has_it(after)) setup.resize(1);
    for (const auto& [name, value] : setup) environment.emplace_back(prefix + name, value);
  }
  for (const AppliedWaiver& waiver : report.waivers) {
    if (waiver.cases > 0) environment.emplace_back("waiver " + waiver.name, "applied");
  }
  return environment;
}

std::vector<std::string> notes_on(const Comparison& comparison, const RunReport& before,
                                  const RunReport& after) {
  std::vector<std::string> notes;
  if (before.seed != after.seed)
    notes.emplace_back("The seeds differ, so the outputs' bits are not compared.");
  if (after.exit_code == ExitCode::failed) notes.push_back(comparison.after_name + " is a failed run.");
  if (!before.complete()) notes.push_back(comparison.before_name + " was interrupted.");
  if (!after.complete()) notes.push_back(comparison.after_name + " was interrupted.");
  for (const std::string& unmet : after.unmet_requirements)
    notes.push_back(fmt::format("In {}, required target {}.", comparison.after_name, unmet));
  for (const BackendInfo& backend : after.backends) {
    for (const ProbeRow& row : backend.probed) {
      if (row.agreement == Agreement::differs)
        notes.push_back(fmt::format("In {}, {} differs from its declaration in {}.", comparison.after_name,
                                    backend.name, probe_row_text(row)));
    }
  }
  for (const Caveat& caveat : verdict_caveats_of(after))
    notes.push_back(fmt::format("{}: {}{}", comparison.after_name, caveat.text,
                                caveat.subject.empty() ? "" : " " + caveat.subject));
  for (const std::string& fault : after.faults)
    notes.push_back(fmt::format("In {}, {}.", comparison.after_name, fault));
  return notes;
}

}  // namespace

std::string Change::text() const {
  const bool evidence_differs = before != nullptr && after != nullptr && ran(*before) && ran(*after) &&
                                before->evidence != after->evidence;
  const auto state = [&](const Result* result) -> std::string {
    if (result == nullptr) return "absent";
    return fmt::format("{}{}", name_of(result->status),
                       evidence_differs ? fmt::format(" ({})", name_of(result->evidence)) : "");
  };
  std::string states = state(before) + " -> " + state(after);
  if (after == nullptr) return states;
  if (before != nullptr && is_wrong(*before) && is_wrong(*after) && headline(*before) != headline(*after))
    return fmt::format("{}: {}; before, {}", states, headline(*after), headline(*before));
  if (after->status != Status::pass) return states + ": " + headline(*after);
  if (after->launches.differing > 0) return states + ": " + launches_text(after->launches);
  if (before != nullptr && ran(*before) && !evidence_differs &&
      before->implementations != after->implementations) {
    return printable(fmt::format("{}: kernel {} -> {}", states, or_none(join(before->implementations, ", ")),
                                 or_none(join(after->implementations, ", "))));
  }
  return states;
}

std::string_view Comparison::outcome() const {
  if (exit_code == ExitCode::nothing_judged) return "NOTHING COMPARED";
  if (exit_code == ExitCode::passed) return "NO REGRESSION";
  if (groups.empty() || !fails_comparison(groups.front().kind)) return outcome_text(exit_code);
  return groups.front().kind == ChangeKind::regression ? "REGRESSED" : "COVERAGE LOST";
}

std::string Comparison::counts_text() const {
  std::string text;
  for (const ChangeGroup& group : groups)
    text += fmt::format("{}: {}, ", name_of(group.kind), group.changes.size());
  return fmt::format("{}unchanged: {}{}", text, unchanged,
                     still_failing == 0 ? "" : fmt::format(", of which {} still fail", still_failing));
}

Comparison compare(const RunReport& before, const std::string& before_name, const RunReport& after,
                   const std::string& after_name) {
  Comparison comparison{
      before_name, after_name,
      differences(environment_of(before, before, after), environment_of(after, before, after))};
  comparison.notes = notes_on(comparison, before, after);
  const auto key = [&](const Result& result) {
    return std::pair(key_of(result.backend, before, after), result.id);
  };
  // `verify` can give one id twice, from two folders. Equal keys keep their order.
  std::multimap<std::pair<std::string, std::string>, const Result*> unmatched;
  for (const Result& result : before.results) unmatched.emplace(key(result), &result);

  std::map<ChangeKind, std::vector<Change>> changes;
  bool any_compared = false;
  for (const Result& result : after.results) {
    const auto [match, end] = unmatched.equal_range(key(result));
    if (match == end) {
      // A failure that the baseline does not have must not slip in as a new case.
      if (ran(result))
        changes[is_failure(result.status) ? ChangeKind::regression : ChangeKind::added].push_back(
            {nullptr, &result});
      continue;
    }
    const Result& old = *unmatched.extract(match).mapped();
    any_compared = any_compared || (ran(old) && ran(result));
    if (const auto kind = kind_of(old, result, before.seed == after.seed ? Inputs::same : Inputs::other)) {
      changes[*kind].push_back({&old, &result});
    } else {
      ++comparison.unchanged;
      if (is_failure(result.status)) ++comparison.still_failing;
    }
  }
  for (const auto& [id, result] : unmatched) {
    if (ran(*result)) changes[ChangeKind::vanished].push_back({result, nullptr});
  }
  for (auto& [kind, list] : changes) comparison.groups.push_back({kind, std::move(list)});
  if (!any_compared) comparison.exit_code = ExitCode::nothing_judged;
  if (!changes.empty() && fails_comparison(changes.begin()->first)) comparison.exit_code = ExitCode::failed;
  return comparison;
}

}  // namespace fpconform
