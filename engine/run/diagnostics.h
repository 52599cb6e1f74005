#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "cases/case.h"
#include "framework/execution/executor.h"

namespace fpconform {

// What it takes to launch a backend's failures again.
struct Subject {
  Executor& executor;
  const BackendInfo& backend;
  uint64_t seed;
  std::string reproducer_folder;  // empty to save none
  const std::atomic<bool>& cancelled;
  bool shrinks = true;
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();

  // Returns true once the run's budget is spent. Only the first failure is examined after that.
  bool is_late() const { return std::chrono::steady_clock::now() > deadline; }
};

// What says why a result failed. It changes no status, so the engine works without it. Front ends pass that
// of diagnosis/.
struct Diagnostics {
  std::optional<Pictures> (*draw)(const Problem&, const Outputs&, const Verdict&) =
      [](const Problem&, const Outputs&, const Verdict&) { return std::optional<Pictures>(); };
  // From the outputs alone. It adds the cause, and what the outputs would pass with.
  void (*explain)(Problem&&, Outputs&&, const Declaration&, Result&) = [](Problem&&, Outputs&&,
                                                                          const Declaration&, Result&) {};
  // With more launches.
  void (*diagnose)(std::span<Result>, std::span<const Case>,
                   const Subject&) = [](std::span<Result>, std::span<const Case>, const Subject&) {};
  // Counts the corners that a judged problem of the case with this id met. It is null unless a run asks for
  // that.
  CoverGroup (*cover)(std::string_view id, const Problem&, const Outputs&, const Declaration&) = nullptr;
};

}  // namespace fpconform
