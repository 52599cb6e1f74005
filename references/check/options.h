#pragma once

#include <cstdint>
#include <vector>

namespace fpconform {

// Diagnosis asks about one output many times, under other problems and declarations. These options let it ask
// for less than a whole verdict. The defaults give the verdict that users see.
struct CheckOptions {
  // If this is false, only the proven bound decides, whatever the declaration says.
  bool runs_sharp_tests = true;
  // If this is true, a failing verdict says that it failed, and little else.
  bool stops_at_first_wrong = false;
  // The index in `out` at which such a check looks first.
  int64_t likely_wrong = 0;
  // The elements of `out` that count as right, whatever they hold. With this set, each element is held
  // to its own set, and no shortcut is taken.
  const std::vector<bool>* ignored = nullptr;
};

}  // namespace fpconform
