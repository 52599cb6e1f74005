#pragma once

#include <atomic>
#include <span>
#include <string>

#include "cases/case.h"
#include "framework/executor.h"

namespace fpconform {

// What it takes to launch a backend's failures again.
struct Subject {
  Executor& executor;
  const BackendInfo& backend;
  uint64_t seed;
  std::string reproducer_folder;  // empty to save none
  const std::atomic<bool>& cancelled;
};

// Gives each failure among the results its cause, and one failure of each cause its reproducer. No status
// changes.
void diagnose(std::span<Result> results, std::span<const Case> cases, const Subject& subject);

}  // namespace fpconform
