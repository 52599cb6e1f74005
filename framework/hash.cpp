#include "framework/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fpconform {

uint64_t hash_of(std::span<const std::byte> bytes, uint64_t seed) {
  return bytes.empty() ? seed : XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace fpconform
