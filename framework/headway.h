#pragma once

#include <cstdint>

namespace fpconform {

// How far a run has come.
struct Headway {
  int64_t done;
  int64_t planned;
  // Estimates in any one unit. What an earlier attempt did counts for neither.
  double work_done;
  double work_left;
};

}  // namespace fpconform
