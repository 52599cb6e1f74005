#pragma once

// Small numerical helpers that the fits and the searches share.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace fpconform {

// Mistakes that depend on a tile are tried for the powers of two up to this, the largest tile in common use.
inline constexpr int64_t kLargestTile = 256;

// Returns the largest power of two that is at most `limit`, or 0 if that is 0.
inline int64_t power_of_two_up_to(int64_t limit) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(limit)));
}

// Returns at most `count` of the items, spread evenly and with both ends.
template <class Item>
std::vector<Item> spread_over(const std::vector<Item>& items, int64_t count) {
  if (std::ssize(items) <= count) return items;
  std::vector<Item> some;
  some.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    some.push_back(items[i * (std::ssize(items) - 1) / std::max<int64_t>(count - 1, 1)]);
  return some;
}

}  // namespace fpconform
