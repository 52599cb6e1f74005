#pragma once

// The steps on ReplayedNumbers whose results jump: codes, comparisons, and values that steer the reference.

#include <compare>
#include <optional>

#include "references/replay/number_steps.h"

namespace fpconform {

// Rounds to nearest-even and saturates, as a quantizer does. Throws UsageError for a codebook.
double cast_plain(double value, const Format& format);

// Without a turn, each branch follows the exact values. In a turn, every number that is compared stands at
// one place within the reach of its errors. So the comparisons of a run are one order, as std::sort needs.
class NumberChoices {
 public:
  NumberChoices(NumberSteps& steps, std::optional<int> turn) : steps_(steps), turn_(turn) {}

  // These are done for real in each replay, so a code flips where the errors can flip it.
  ReplayedNumber cast(const ReplayedNumber& a, const Format& format);
  ReplayedNumber to_whole(PlainFunction rounding, const ReplayedNumber& a);

  // Returns the greater of the two for a sign of 1, and the lesser for -1. Each replay takes its own.
  ReplayedNumber extreme(const ReplayedNumber& a, const ReplayedNumber& b, double sign);
  std::partial_ordering compare(const ReplayedNumber& a, const ReplayedNumber& b);
  // Returns the exact value. Reading a code that can flip is a choice.
  double read(const ReplayedNumber& a);

  // Returns true if the errors could have sent the run another way.
  bool is_open() const { return is_open_ || (has_open_extreme_ && has_looked_for_extreme_); }
  // Returns true if it compared two results that may be equal only because both underflowed in float64.
  bool has_lost_order() const { return has_lost_order_; }

 private:
  template <class Rounder>
  ReplayedNumber threshold(const ReplayedNumber& a, Rounder rounder);
  double reach_of(const ReplayedNumber& number, const Replays& replays) const;
  double place_of(const ReplayedNumber& number, const Replays& replays) const;
  std::partial_ordering order_of(const ReplayedNumber& a, const ReplayedNumber& b, bool& is_open);

  NumberSteps& steps_;
  std::optional<int> turn_;
  bool is_open_ = false;
  bool has_lost_order_ = false;
  // It matters which of two close numbers was the greater only if the reference then looks for that one.
  bool has_open_extreme_ = false;
  bool has_looked_for_extreme_ = false;
};

// Returns the largest finite distance of a replay from the exact value.
double largest_error(const Replays& replays, double exact);

}  // namespace fpconform
