#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "cases/case.h"
#include "engine/trial.h"

namespace fpconform {

Problem problem_for(const Case& test, uint64_t seed, int part, const BackendInfo& backend);

// Builds, launches and judges each part of a case. Nothing if the run was cancelled meanwhile.
std::optional<Result> run_case(const Case& test, uint64_t seed, const BackendInfo& backend,
                               Executor& executor, const std::atomic<bool>& cancelled, Soak soak = {});

}  // namespace fpconform
