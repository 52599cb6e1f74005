#pragma once

// How kernels are commonly tested without a suite like this, for comparison. docs/diagnosis.md describes
// both.

#include <span>

#include "cases/case.h"
#include "framework/execution/executor.h"

namespace fpconform {

enum class UsualMethod : uint8_t { tolerance, small_integers };

// True if the method tells `tested` from `right` on some setup among the cases.
bool usual_method_catches(UsualMethod method, std::span<const Case> cases, Executor& tested, Executor& right);

}  // namespace fpconform
