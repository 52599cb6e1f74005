#pragma once

// How kernels are usually tested, for comparison with the suite: other inputs, against a right kernel with a
// tolerance. Each method gets the shapes, masks and strides of all the cases that the suite has for a fault,
// and the tightest tolerance that every right kernel passes.

#include <span>

#include "backends/faulty/survey/fault_row.h"
#include "engine/run/run.h"

namespace fpconform {

// Fills in what the methods make of these faults. `right` names the backends that must pass; the first of
// them is the methods' reference.
void compare_usual_methods(std::span<FaultRow> rows, const std::string& catalogue,
                           const std::vector<std::string>& right, const RunOptions& options,
                           const Installation& installation, const std::atomic<bool>& cancelled);

}  // namespace fpconform
