#pragma once

// Our own GPU kernels rest on register layouts that were read in manuals. If one is wrong, the board is not.

#include "engine/run/backends.h"

namespace fpconform {

struct LayoutCheck {
  std::vector<std::string> kernels;  // all that ran
  Properties failures;               // a kernel, and the first trivial case that it fails
};

bool runs_bundled_kernels(const Backend& backend);

// Runs cases whose every step is exact, so that no rounding rule and no accumulator can fail them.
LayoutCheck check_layouts(const BackendInfo& backend, Executor& executor, const std::atomic<bool>& cancelled);

// Turns the failures of those kernels into skips that name fpconform. A kernel's failures stay if a vendor's
// library fails the same trivial case on that device. Returns the kernels that were blamed.
std::vector<std::string> blame_bundled_kernels(const LayoutCheck& check, const BackendInfo& backend,
                                               const std::vector<std::string>& libraries, RunReport& report);

}  // namespace fpconform
