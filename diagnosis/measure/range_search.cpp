#include "diagnosis/measure/range_search.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace fpconform {

Interval best_range(int64_t extent, const std::function<double(Interval)>& loss) {
  // All pairs of ends on this grid are tried, which takes two thousand losses.
  constexpr int64_t kGridCells = 64;
  Interval best{0, extent};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](Interval each) {
    if (each.first >= each.end) return;
    // The margin is for the rounding of the loss itself.
    if (const double value = loss(each); value < (least * (1 - 1e-6)) - 1e-12) {
      least = value;
      best = each;
    }
  };
  const auto top = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent)));
  const auto roundest_first = [&](int64_t finest, const std::function<void(int64_t)>& visit) {
    visit(0);
    for (int64_t step = top / 2; step >= finest; step /= 2) {
      for (int64_t at = step; at < extent; at += 2 * step) visit(at);
    }
  };
  const int64_t cell = std::max<int64_t>(top / kGridCells, 1);
  roundest_first(1, [&](int64_t first) { consider({first, extent}); });
  roundest_first(1, [&](int64_t end) { consider({0, end}); });
  roundest_first(cell,
                 [&](int64_t first) { roundest_first(cell, [&](int64_t end) { consider({first, end}); }); });
  // The range may be shorter than a cell.
  for (int64_t length = cell / 2; length >= 1; length /= 2) {
    for (int64_t first = 0; first + length <= extent; first += length) consider({first, first + length});
  }
  for (int round = 0; round < 2 && cell > 1; ++round) {
    roundest_first(1, [&](int64_t first) { consider({first, best.end}); });
    roundest_first(1, [&](int64_t end) { consider({best.first, end}); });
  }
  return best;
}

}  // namespace fpconform
