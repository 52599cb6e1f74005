#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/run/backends.h"
#include "engine/run/diagnostics.h"
#include "framework/headway.h"
#include "framework/result.h"

namespace fpconform {

struct RunOptions {
  std::vector<std::string> patterns;
  std::vector<std::string> backends;
  Tier tier = Tier::standard;
  uint64_t seed = 1;
  Reach reach;
  int jobs = 1;
  BackendOptions backend;
  std::vector<std::string> required_targets;
  std::vector<std::string> waiver_files;
  bool shipped_waivers = true;
  std::string reproducer_folder;  // empty to save none
  bool shrinks = true;
  Shard shard;
  int64_t repeat = 1;
  std::chrono::seconds duration{0};
  std::chrono::seconds budget{0};  // With 0, every case runs.
  Diagnostics diagnostics;
};

// How a run outlives its process. The results in it are as judged, before any waiver or diagnosis.
struct Checkpoints {
  // Gets the report before any case has run, and returns it with what earlier attempts did.
  std::function<RunReport(const RunReport& plan)> resume;
  // A later result of the same case replaces the earlier one. `elapsed` covers all attempts, in seconds.
  std::function<void(const Result& result, double elapsed)> record;
  // One that a later attempt, with no case left to launch, would not meet again.
  std::function<void(const std::string& fault)> record_fault;
  // Once nothing is left to do, with all faults. A later attempt may find a lost device again.
  std::function<void(const std::vector<std::string>& faults)> record_end;
};

// Called after each result, from one thread at a time.
using Progress = std::function<void(const Result& latest, const Headway& headway)>;

// Throws UsageError before any case has run, or else only from `checkpoints`.
// Once `cancelled` is set it returns what it has.
RunReport run(const RunOptions& options, const Installation& installation, const std::atomic<bool>& cancelled,
              const Progress& progress, const Checkpoints& checkpoints = {});

}  // namespace fpconform
