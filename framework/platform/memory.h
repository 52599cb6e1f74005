#pragma once

#include <cstdint>

namespace fpconform::platform {

// The bytes that this process can still take, within the limit of its container or batch job.
int64_t free_memory();

// Makes the allocator keep freed blocks of a few MiB, which it would else return and fault in again.
void keep_freed_memory();

}  // namespace fpconform::platform
