#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "cases/case.h"
#include "framework/executor.h"
#include "framework/result.h"

namespace fpconform {

// Builds, launches and judges each part of a case. Nothing if the run was cancelled meanwhile.
std::optional<Result> run_case(const Case& test, uint64_t seed, const BackendInfo& backend,
                               Executor& executor, const std::atomic<bool>& cancelled);

}  // namespace fpconform
