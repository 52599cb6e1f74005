#pragma once

#include "backends/faulty/survey/fault_row.h"
#include "engine/run/run.h"

namespace fpconform {

enum class Rivals : uint8_t { none, usual_methods };

// Runs the tier on each kernel of the catalogue whose name fits the options' patterns.
std::vector<FaultRow> survey_faults(const RunOptions& options, Rivals rivals,
                                    const Installation& installation, const std::atomic<bool>& cancelled);

}  // namespace fpconform
