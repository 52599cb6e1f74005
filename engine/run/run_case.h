#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "cases/case.h"
#include "engine/run/diagnostics.h"
#include "engine/run/trial.h"

namespace fpconform {

Problem problem_for(const Case& test, uint64_t seed, int part, const BackendInfo& backend);

// The reply that stands for the backend's, if what it has said of itself rules the problem out.
std::optional<Reply> refusal_by_limits(const BackendInfo& backend, const Problem& problem);

// A backend may be unavailable for one case, as for want of memory. If it also is for a case that it has run,
// its device is gone, and this says so.
std::optional<std::string> loss_of_device(const Case& known_to_run, uint64_t seed, const BackendInfo& backend,
                                          Executor& executor);

// Builds, launches and judges each part of a case. Nothing if the run was cancelled meanwhile.
std::optional<Result> run_case(const Case& test, uint64_t seed, const BackendInfo& backend,
                               Executor& executor, const std::atomic<bool>& cancelled, Soak soak = {},
                               const Diagnostics& diagnostics = {});

}  // namespace fpconform
