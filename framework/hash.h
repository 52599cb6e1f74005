#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fpconform {

// xxHash's XXH3. The hash of one piece can be the seed of the next. The digests of results are Digest's.
uint64_t hash_of(std::span<const std::byte> bytes, uint64_t seed = 0);

inline uint64_t hash_of(std::string_view text, uint64_t seed = 0) {
  return hash_of(std::as_bytes(std::span(text)), seed);
}

// Hashes a file's size and up to so many of its first bytes. A file that cannot be read counts as empty.
uint64_t hash_of_file(const std::string& path, uint64_t most_bytes = UINT64_MAX);

}  // namespace fpconform
