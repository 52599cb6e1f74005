#pragma once

#include <cstdint>

namespace fpconform {

// The bytes that this process can still take, within the limit of its container or batch job.
int64_t free_memory();

// The bytes that are left for memory that is shared with a worker.
int64_t free_shared_memory();

}  // namespace fpconform
