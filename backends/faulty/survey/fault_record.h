#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/faulty/survey/fault_row.h"

namespace fpconform {

// What the suite is known to achieve on each fault, as in tests/fault_record.toml. A survey that is held to
// the record fails on a gain as on a loss, so that the record stays true.
class FaultRecord {
 public:
  // Throws UsageError if the file cannot be read, or names something other than these kernels.
  FaultRecord(const std::string& path, const std::vector<std::string>& kernels);

  // Returns each way in which a fault, surveyed at `tier`, differs from its record.
  std::vector<std::string> departures(const FaultRow& row, Tier tier) const;

 private:
  std::map<std::string, Tier> least_tiers_;  // by key, such as through_f16.cause
};

}  // namespace fpconform
