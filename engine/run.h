#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/backends.h"
#include "framework/result.h"

namespace fpconform {

struct RunOptions {
  std::vector<std::string> patterns;
  std::vector<std::string> backends;
  Tier tier = Tier::standard;
  uint64_t seed = 1;
  int jobs = 1;
  BackendOptions backend;
  std::vector<std::string> required_targets;
  std::vector<std::string> waiver_files;
  bool shipped_waivers = true;
  std::string reproducer_folder;  // empty to save none
};

// Called after each result, from one thread at a time.
using Progress = std::function<void(const Result& latest, int64_t done, int64_t planned)>;

// Throws UsageError before any case has run, or not at all. Once `cancelled` is set it returns what it has.
RunReport run(const RunOptions& options, const Installation& installation, const std::atomic<bool>& cancelled,
              const Progress& progress);

}  // namespace fpconform
