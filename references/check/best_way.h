#pragma once

// Where a kernel may go one of several ways, it must keep to one in all of a call. So each way gets a verdict
// of its own, and the kernel gets the best.

#include <functional>
#include <vector>

#include "framework/verdict.h"

namespace fpconform {

// Returns whether the outputs fit another way better than one in which they failed.
inline bool fits_better(const Verdict& other, const Verdict& failed) {
  return !other.failed() || other.wrong < failed.wrong;
}

struct BestWay {
  size_t way = 0;
  Verdict verdict;
};

// After a way has failed, this may drop and reorder the ways that are left.
using ReorderWays = std::function<void(size_t failed, const Verdict& verdict, std::vector<size_t>& untried)>;

// Returns the first way that passes, or else the first of those with the fewest wrong outputs. There is at
// least one way.
inline BestWay best_way(size_t ways, const std::function<Verdict(size_t way)>& verdict_of,
                        const ReorderWays& reorder = {}) {
  std::vector<size_t> untried;
  for (size_t way = 1; way < ways; ++way) untried.push_back(way);
  BestWay best{0, verdict_of(0)};
  if (best.verdict.failed() && reorder && !untried.empty()) reorder(0, best.verdict, untried);
  while (best.verdict.failed() && !untried.empty()) {
    BestWay next{untried.front(), verdict_of(untried.front())};
    untried.erase(untried.begin());
    if (next.verdict.failed() && reorder && !untried.empty()) reorder(next.way, next.verdict, untried);
    if (fits_better(next.verdict, best.verdict)) best = std::move(next);
  }
  return best;
}

}  // namespace fpconform
