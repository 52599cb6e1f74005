#pragma once

// Holds the outputs of one region to limits that its own replays set. docs/bounds.md derives them.

#include <optional>
#include <span>
#include <vector>

#include "references/numerics/rounding.h"
#include "references/replay/replayable.h"

namespace fpconform {

// The statistic that is furthest toward its limit.
struct Measurement {
  double share = 0;  // This is its share of the limit, so above 1 it fails.
  size_t worst = 0;  // the output of the region that is furthest beyond its replays
};

class GroupTest {
 public:
  // `got` has nothing for an output that is to be left out.
  GroupTest(std::unique_ptr<Replayer> replayer, const Encoding& encoding,
            std::vector<std::optional<Rounded>> got);

  // Runs replays until there are so many. No limit ever shrinks by that.
  void replay_up_to(int wanted, bool in_threads);
  int replays() const { return replays_; }

  Measurement measure() const { return measure(excesses_); }
  // Returns what would be measured had every output been its exact value times `factor`.
  Measurement measure_at(double factor) const { return measure(excesses_at(factor)); }

  const Replayer& replayer() const { return *replayer_; }
  size_t taking_part() const { return members_.size(); }
  double excess_size() const;
  double excess_size_at(double factor) const;
  // Return the largest root mean square and the largest slope of the replays so far, as shares of the norm.
  double replayed_size() const { return largest_size_; }
  double replayed_slope() const { return std::max(-slope_.least, slope_.most); }
  // The largest error that a replay made in one output.
  double replayed_error(size_t output) const { return largest_[output] * replayer_->truths[output].norm; }
  // The relative error that fits the outputs best, their rounding included.
  double fitted_factor() const;

 private:
  // The spread of a statistic over the replays that do not split.
  struct Spread {
    double mean = 0;
    double squares = 0;  // This sums the squared deviations from the mean.

    void add(double value, int number);
    double deviation() const;
  };

  // How much of some given errors there is in others.
  struct Pattern {
    std::vector<double> weights;  // so that the given errors come to 1
    bool only_drifts = false;
    double steady = 0;  // what all outputs losing one last place would make of it
    double unseen = 0;  // its deviation, were each proportional set to make the unseen loss
    double least = 0;
    double most = 0;
    double scatter = 0;  // the largest deviation that the segments of one replay imply for their sum
    Spread spread;

    double of(std::span<const double> errors) const;
    void add(const ReplayErrors& errors, std::span<const double> excesses, int number);
    double share(std::span<const double> excesses) const;
  };

  double count() const { return static_cast<double>(members_.size()); }
  template <class Term>
  std::vector<double> sums_over_proportional_sets(Term term) const;
  Pattern pattern_of(const std::vector<double>& errors) const;
  std::vector<double> excesses_of(std::span<const double> errors, Rounding rounding) const;
  std::vector<double> excesses_at(double factor) const;
  void to_shares(std::vector<double>& errors) const;
  void add_replay(ReplayErrors errors);
  Measurement measure(std::span<const double> excesses) const;

  std::unique_ptr<Replayer> replayer_;
  Encoding encoding_;
  std::vector<std::optional<Rounded>> got_;
  std::vector<size_t> members_;
  std::vector<size_t> proportional_sets_;  // for each output, the number of its proportional set
  // All of these have a 0 for each output that is no member.
  std::vector<double> per_norm_;
  std::vector<double> excesses_;
  std::vector<double> largest_;
  double largest_size_ = 0;
  double largest_size_of_a_set_ = 0;  // what one proportional set added to the size of a replay's segments
  double unseen_size_ = 0;
  Spread sizes_;
  Pattern slope_;       // errors in proportion to the exact values
  Pattern truncation_;  // those of results that are cut toward zero
  int replays_ = 0;
};

}  // namespace fpconform
