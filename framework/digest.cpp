#include "framework/digest.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstring>

namespace fpconform {

static_assert(std::endian::native == std::endian::little, "digests are defined on little-endian words");

void Digest::add(std::span<const std::byte> bytes) {
  add(bytes.size());
  // Independent lanes keep the multiplier busy.
  using Lanes = std::array<uint64_t, 8>;
  Lanes lanes{1, 2, 3, 4, 5, 6, 7, 8};
  const auto take = [&](size_t count) {
    Lanes words{};
    std::memcpy(words.data(), bytes.data(), count);
#pragma GCC unroll 8
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = mixed(lanes[i], words[i]);
    bytes = bytes.subspan(count);
  };
  while (bytes.size() >= sizeof(Lanes)) take(sizeof(Lanes));
  if (!bytes.empty()) take(bytes.size());
  for (const uint64_t lane : lanes) add(lane);
}

std::string Digest::text() const { return fmt::format("{:016x}", state_); }

}  // namespace fpconform
