#pragma once

// The state of fpconform::generic::Real, on which a reference that is written as a plain loop runs.

#include <array>
#include <cstdint>

#include "framework/format.h"
#include "references/replay/deviations.h"
#include "references/replay/open_sum.h"

namespace fpconform {

// One value in each replay of a round.
using Replays = std::array<double, kReplaysOfRound>;

// All zero bits are the whole number 0.
struct ReplayedNumber {
  double exact = 0;
  Replays replays{};               // They lack the errors of `sum` and of `format`.
  OpenSum sum;                     // It has no terms if the replays have all of their arithmetic's errors.
  const Format* format = nullptr;  // A kernel may round the number to this.
  uint64_t id = 0;                 // Copies share it. It is 0 for an input or a constant.
  uint32_t step = 0;               // Numbers that come from the same formula share it.
  bool is_smooth = false;          // It has rounding errors, which a code or a copy of an input has not.
  bool has_fraction = false;       // It is not known to be whole from the way in which it was made.
  bool is_mean = false;            // It is a long sum, which may have been scaled.

  static ReplayedNumber plain(double value, bool is_whole) {
    ReplayedNumber number{.exact = value, .has_fraction = !is_whole};
    number.replays.fill(value);
    return number;
  }
};

}  // namespace fpconform
