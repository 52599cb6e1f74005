#pragma once

#include <string>
#include <vector>

#include "backends/faulty/survey/fault_row.h"

namespace fpconform {

// Returns what `fpconform faults` prints: a line for each kernel, and the totals.
std::string fault_table(const std::vector<FaultRow>& rows);

}  // namespace fpconform
