#pragma once

#include <string_view>

#include "framework/result.h"

namespace fpconform {

// Both throw UsageError.

// Takes "I/N", or "slurm" for the share of this task of a job array.
Shard parse_shard(std::string_view text);

// The shard that a GoogleTest-style runner asks for, or else the whole run. A Slurm job array asks for none:
// its tasks may be one for each board or for each commit.
Shard shard_from_environment();

}  // namespace fpconform
