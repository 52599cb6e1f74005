#pragma once

#include <string_view>

#include "framework/result.h"

namespace fpconform {

// Both throw UsageError.

// "I/N"
Shard parse_shard(std::string_view text);

// The shard that a GoogleTest-style runner or a Slurm job array asks for, or else the whole run.
Shard shard_from_environment();

}  // namespace fpconform
