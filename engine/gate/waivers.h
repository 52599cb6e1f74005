#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cases/case.h"
#include "framework/result.h"

namespace fpconform {

using Version = std::vector<int64_t>;

// A known failure. docs/running.md describes each key. An empty list of patterns does not narrow it.
struct Waiver {
  std::string name;
  std::string reason;
  std::string origin;
  std::vector<std::string> cases;
  Symptoms signature;
  std::vector<std::string> backends;
  std::vector<std::string> targets;
  std::vector<std::string> devices;
  std::vector<std::string> implementations;
  std::string library;
  Version since;
  Version before;

  bool applies_to(const BackendInfo& backend) const;
  bool names(std::string_view case_id) const;
};

// Returns true for a pattern of cases that the caller makes itself.
using OtherCases = bool (*)(std::string_view pattern);

// Throws UsageError for anything that is wrong, a pattern that names no case included.
std::vector<Waiver> read_waiver_file(const std::string& path, OtherCases others = nullptr);
std::vector<Waiver> read_waiver_files(const std::vector<std::string>& paths, OtherCases others = nullptr);

// Applies the waivers of one backend to its results.
class WaiverBook {
 public:
  WaiverBook(std::span<const Waiver> waivers, const BackendInfo& backend);
  // Takes up the waivers that a shard left open.
  WaiverBook(std::span<const AppliedWaiver> recorded, std::string backend);

  // A failure becomes `waived` if each of its findings fits the signature of some waiver.
  void apply(Result& result) const;

  // Once all results are in: where all of a waiver's cases ran and none needed it, its passes become
  // `unexpected-pass`. Returns the waivers that were used or found stale.
  std::vector<AppliedWaiver> close(std::span<Result> results, Tier tier, const Fit& fit) const;
  // This is the same for cases that the caller makes itself, and so must say whether all of a waiver's ran.
  std::vector<AppliedWaiver> close(std::span<Result> results,
                                   const std::function<bool(const Waiver&)>& has_run_all) const;
  // For a shard, which cannot tell that a waiver is stale. Returns every waiver, for `merge` to close.
  std::vector<AppliedWaiver> leave_open(std::span<const Result> results) const;

 private:
  std::vector<Waiver> waivers_;
  std::string backend_;
};

}  // namespace fpconform
