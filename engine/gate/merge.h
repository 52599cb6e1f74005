#pragma once

#include <vector>

#include "framework/result.h"

namespace fpconform {

// The report that the unsharded run gives. Throws UsageError for a shard that is missing, repeated,
// unfinished or of another run.
RunReport merge(std::vector<RunReport> shards, const std::vector<std::string>& names,
                const std::vector<std::string>& required_targets);

}  // namespace fpconform
