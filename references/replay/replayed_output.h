#pragma once

// What the exact value and the replays of a user's reference say about one of a kernel's outputs.

#include <optional>

#include "references/check/reference.h"
#include "references/replay/deviations.h"
#include "references/replay/group_limits.h"

namespace fpconform {

struct ReplayedTraits {
  // Its values are copies, integers or codes. Only those between the ones that replays gave are right.
  bool is_discrete = false;
  // The reference's own 0/0 made each NaN, as in a row that is all masked, so a kernel may write 0 there.
  bool nan_may_be_zero = false;
  // It marks the elements that the reference never wrote, whose exact value is NaN. It may be empty.
  std::vector<bool> unwritten;
};

// How an output stands with the limits of the replays so far.
struct ReplayedStanding {
  double share = 0;       // This is the largest share of a limit that an output or a group takes.
  bool is_gross = false;  // No further replay could clear it.
  GroupFinding group;
};

class ReplayedOutput {
 public:
  ReplayedOutput(const Tensor& got, std::vector<double> exact, ReplayedTraits traits);

  // The values are those before the output's own rounding.
  void add_replay(std::span<const double> values);
  // Takes in the exact values that follow from other choices, which the errors allow too.
  void add_alternative(std::span<const double> values);

  ReplayedStanding standing();
  // The reference holds until this object changes.
  OutputReference reference();
  // Returns the smallest relative error of all outputs that the test of their slope would catch.
  double caught_by_slope(double sign) const;
  std::vector<double> deviations() const { return deviations_.deviations(); }

  int replays() const { return deviations_.replays(); }
  bool is_discrete() const { return traits_.is_discrete; }

 private:
  struct Interval {
    double low;
    double high;
  };

  // A row with one alternative must be that or the record's. Where several choices meet in a row, not all of
  // their combinations can be tried, and each output may lie anywhere between those that were.
  struct OpenRow {
    double signature = 0;  // It tells the latest alternative from others.
    bool counts = false;
  };

  void add_alternative_row(std::span<const double> values, int64_t first);
  double excess(double got, double exact) const;
  Interval allowed_errors(int64_t index, double reach) const;
  Expectation expect(int64_t index, double reach) const;
  bool has_alternative(int64_t index) const {
    return !alternatives_.empty() && alternatives_[index].low < alternatives_[index].high &&
           rows_[index / got_.spec().columns()].counts;
  }

  const Tensor& got_;
  ReplayedTraits traits_;
  Deviations deviations_;
  std::optional<GroupLimits> groups_;
  std::vector<Interval> alternatives_;
  std::vector<OpenRow> rows_;
  std::vector<double> rounded_;
};

}  // namespace fpconform
