#pragma once

// The orders in which the replays take the terms of a sum.

#include <cstdint>
#include <span>
#include <vector>

namespace fpconform {

struct Order {
  std::vector<int64_t> positions;
  int64_t splits = 1;
  // From 1/2 to 1. Times this, data that happens to round exactly no longer does.
  double dither = 1;

  std::span<const int64_t> part(int64_t index, int64_t parts) const;
};

// The same on every machine.
Order order_of(int replay, int64_t terms);

// Brings together the positions of each run of `width`, in the order in which the runs first appear.
void keep_groups_together(std::vector<int64_t>& positions, int64_t width);

}  // namespace fpconform
