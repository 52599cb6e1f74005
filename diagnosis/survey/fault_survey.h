#pragma once

#include "engine/run/run.h"
#include "framework/fault_row.h"

namespace fpconform {

enum class Rivals : uint8_t { none, usual_methods };

// Runs the tier on each kernel of the catalogue whose name fits the options' patterns.
std::vector<FaultRow> survey_faults(const RunOptions& options, Rivals rivals,
                                    const Installation& installation, const std::atomic<bool>& cancelled);

}  // namespace fpconform
