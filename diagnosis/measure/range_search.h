#pragma once

// Finds the range of terms or keys whose loss or repetition best explains the errors.

#include <cstdint>
#include <functional>

namespace fpconform {

struct Interval {
  int64_t first;
  int64_t end;
};

// Returns a range of the positions below `extent` with a low loss: the best of those that reach an end or lie
// on a coarse grid, with each end then moved by single steps. Among equal ones it takes that with the
// roundest ends.
Interval best_range(int64_t extent, const std::function<double(Interval)>& loss);

}  // namespace fpconform
