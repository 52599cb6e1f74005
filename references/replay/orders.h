#pragma once

// The orders in which the replays take the terms of a sum.

#include <cstdint>
#include <span>
#include <vector>

namespace fpconform {

struct Order {
  std::vector<int64_t> positions;
  int64_t splits = 1;
  // The terms are multiplied by this factor from 1/2 to 1, so that no data rounds exactly by luck.
  double dither = 1;

  std::span<const int64_t> part(int64_t index, int64_t parts) const;
};

// Returns the order of one replay, which is equal on every machine.
Order order_of(int replay, int64_t terms);

// Brings together the positions of each run of `width`, in the order in which the runs first appear.
void keep_groups_together(std::vector<int64_t>& positions, int64_t width);

}  // namespace fpconform
