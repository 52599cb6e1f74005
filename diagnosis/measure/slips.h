#pragma once

// The usual ways to get an index wrong.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace fpconform {

struct Slip {
  std::string text;  // It describes the index that is used in place of i.
  std::function<int64_t(int64_t i)> source;
};

// Returns the slips that change some index below `extent`, the plainest first. A source may lie outside the
// axis.
std::vector<Slip> slips_within(int64_t extent);

}  // namespace fpconform
