#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fpconform::platform {

// The bytes that this process can still take, within the limit of its container or batch job.
int64_t free_memory();

// Makes the allocator keep freed blocks of a few MiB, which it would else return and fault in again.
void keep_freed_memory();

// The faults of small pages can cost more than the work on the bytes.
void prefer_huge_pages(void* start, size_t size);

// A vector of zeros, in huge pages if it is large.
template <class Vector = std::vector<std::byte>>
Vector zeros(size_t count) {
  Vector all;
  all.reserve(count);
  prefer_huge_pages(all.data(), count * sizeof(typename Vector::value_type));
  all.resize(count);
  return all;
}

}  // namespace fpconform::platform
