#include "engine/gate/waivers.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "engine/run/selection.h"

namespace fpconform {
namespace {

bool fits(const std::vector<std::string>& patterns, std::string_view text) {
  return patterns.empty() || matches_any(patterns, normalized(text));
}

// Compares as many parts as the limit has, so that 3.13.4 is 3.13. Suffixes such as "-rc1" are ignored.
bool is_before(const std::string& version, const Version& limit) {
  Version parts;
  for (const std::string& part : split(version, '.'))
    parts.push_back(std::strtoll(part.c_str(), nullptr, 10));
  parts.resize(limit.size());
  return parts < limit;
}

// A kernel that died named no implementation, so only a waiver for all of them can cover that failure.
bool covers(const Waiver& waiver, const Result& result) {
  if (!waiver.names(result.id)) return false;
  const auto fitting = [&](const std::string& name) { return fits(waiver.implementations, name); };
  if (waiver.implementations.empty()) return true;
  if (!result.verdict.failed()) return std::ranges::any_of(result.implementations, fitting);
  return !result.failed_implementations.empty() &&
         std::ranges::all_of(result.failed_implementations, fitting);
}

bool was_needed(const Waiver& waiver, const Result& result) {
  return std::ranges::any_of(result.verdict.findings,
                             [&](const auto& finding) { return finding.first.overlaps(waiver.signature); });
}

bool was_needless(const Waiver& waiver, std::span<const Result> results) {
  return std::ranges::none_of(results, [&](const Result& result) {
    const bool inconclusive = is_failure(result.status) || result.status == Status::weak;
    return (inconclusive || was_needed(waiver, result)) && covers(waiver, result);
  });
}

}  // namespace

bool Waiver::applies_to(const BackendInfo& backend) const {
  const std::string plain = backend.plain_name();
  const bool named = fits(backends, plain) || fits(backends, plain.substr(0, plain.find(':')));
  if (!named || !fits(targets, backend.target) || !fits(devices, backend.device)) return false;
  return library.empty() || std::ranges::any_of(backend.versions, [&](const auto& version) {
           return normalized(version.first) == library && !is_before(version.second, since) &&
                  (before.empty() || is_before(version.second, before));
         });
}

bool Waiver::names(std::string_view case_id) const {
  // The ids of a check by a reference hold the user's own names, in any letter case.
  const std::string id = normalized(case_id);
  return std::ranges::any_of(cases, [&](const std::string& pattern) { return selects(pattern, id); });
}

WaiverBook::WaiverBook(std::span<const Waiver> waivers, const BackendInfo& backend) : backend_(backend.name) {
  std::ranges::copy_if(waivers, std::back_inserter(waivers_),
                       [&](const Waiver& waiver) { return waiver.applies_to(backend); });
}

WaiverBook::WaiverBook(std::span<const AppliedWaiver> recorded, std::string backend)
    : backend_(std::move(backend)) {
  for (const AppliedWaiver& each : recorded) {
    if (each.backend != backend_) continue;
    waivers_.push_back({.name = each.name,
                        .reason = each.reason,
                        .origin = each.origin,
                        .cases = each.patterns,
                        .signature = each.signature,
                        .implementations = each.implementations});
  }
}

void WaiverBook::apply(Result& result) const {
  if (!result.verdict.failed()) return;
  Symptoms waived;
  std::vector<std::string> used;
  for (const Waiver& waiver : waivers_) {
    if (!covers(waiver, result) || !was_needed(waiver, result)) continue;
    waived.add(waiver.signature);
    used.push_back(waiver.name);
  }
  if (std::ranges::all_of(result.verdict.findings,
                          [&](const auto& finding) { return finding.first.overlaps(waived); })) {
    result.status = Status::waived;
    result.waivers = std::move(used);
  } else if (!used.empty()) {
    std::ranges::stable_partition(result.verdict.mismatches,
                                  [&](const Mismatch& m) { return !m.symptoms.overlaps(waived); });
    result.verdict.notes.push_back(
        fmt::format("not all of this fits the signature of the waiver {}", join(used, ", ")));
  }
}

std::vector<AppliedWaiver> WaiverBook::close(std::span<Result> results, Tier tier, const Fit& fit) const {
  if (waivers_.empty()) return {};
  std::vector<std::string> patterns;
  for (const Waiver& waiver : waivers_)
    patterns.insert(patterns.end(), waiver.cases.begin(), waiver.cases.end());
  // The smoke tier is a sample, and passing it says too little about a waiver's other cases.
  const Tier due = std::max(tier, Tier::standard);
  const std::vector<Case> cases =
      candidates_for(patterns.empty() ? std::vector<std::string>{"*"} : patterns, fit, due);
  std::set<std::string_view> ran;
  for (const Result& result : results) {
    if (result.status != Status::skipped) ran.insert(result.id);
  }
  return close(results, [&](const Waiver& waiver) {
    return std::ranges::all_of(
        cases, [&](const Case& c) { return c.aim.tier > due || ran.contains(c.id) || !waiver.names(c.id); });
  });
}

std::vector<AppliedWaiver> WaiverBook::close(std::span<Result> results,
                                             const std::function<bool(const Waiver&)>& has_run_all) const {
  for (const Waiver& waiver : waivers_) {
    const bool stale = was_needless(waiver, results) && has_run_all(waiver);
    for (Result& result : results) {
      if (stale && covers(waiver, result) &&
          (result.status == Status::pass || result.status == Status::unexpected_pass)) {
        result.status = Status::unexpected_pass;
        result.reason = fmt::format("no case needed the waiver at {}: remove or narrow it", waiver.origin);
        result.waivers.push_back(waiver.name);
      }
    }
  }
  std::vector<AppliedWaiver> applied = leave_open(results);
  std::erase_if(applied, [](const AppliedWaiver& record) { return record.cases == 0; });
  return applied;
}

std::vector<AppliedWaiver> WaiverBook::leave_open(std::span<const Result> results) const {
  std::vector<AppliedWaiver> records;
  for (const Waiver& waiver : waivers_) {
    const auto cases = std::ranges::count_if(
        results, [&](const Result& each) { return contains(each.waivers, waiver.name); });
    records.push_back({waiver.name, backend_, waiver.reason, waiver.origin, cases, waiver.cases,
                       waiver.implementations, waiver.signature});
  }
  return records;
}

}  // namespace fpconform
