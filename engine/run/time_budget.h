#pragma once

// Chooses the cases of a run that has less time than they all need. docs/long-runs.md gives the rule.

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <queue>
#include <span>
#include <string>
#include <vector>

#include "cases/case.h"

namespace fpconform {

// Reads "90", "90s", "30m", "8h" or "2d". Throws a UsageError that names `what`.
std::chrono::seconds parse_duration(std::string_view what, std::string_view text);

// What a case asks of a kernel. A step is one product of a sum, or else one output.
struct Workload {
  double launches;
  double steps;
};

// Learns how long a backend takes for a launch and for a step, from the cases that it has run.
class SpeedModel {
 public:
  void add(const Workload& workload, double seconds);
  bool is_empty() const { return count_ == 0; }

  // Before the first case has been timed, only the proportions of these mean anything.
  double likely_seconds(const Workload& workload) const;
  // A case that is larger than all so far may cost as much for each step as the largest did.
  double most_seconds(const Workload& workload) const;

 private:
  int64_t count_ = 0;
  // These are the sums of the normal equations, with each case's workload divided by its time.
  double launches_ = 0;
  double steps_ = 0;
  double launches_squared_ = 0;
  double steps_squared_ = 0;
  double launches_by_steps_ = 0;
  double most_steps_ = 0;
  double seconds_of_largest_ = 0;
  // A launch of a processor's kernel takes about as long as 500 steps.
  double per_launch_ = 500e-9;
  double per_step_ = 1e-9;
};

// Hands out the case that adds the most breadth for its time. One thread uses it at a time.
class CaseQueue {
 public:
  // The cases must outlive it.
  CaseQueue(std::span<const Case> cases, uint64_t seed);

  // Returns the place of the best case that has not been handed out and fits into this time, if one does.
  // The first call gets a case whether or not it fits.
  std::optional<size_t> take(double seconds_left);
  // Takes in the result of a case, which may be from an earlier attempt. It is not handed out after that.
  void learn(size_t index, const Result& result);

 private:
  // A case has an operation, formats, a family, a generator, and that generator in that family.
  static constexpr size_t kTraits = 5;

  struct Entry {
    std::array<size_t, kTraits> traits;  // These are places in `times_run_`.
    SpeedModel* speed;                   // It is that of the case's operation.
    Workload workload;
    bool is_sized;  // Otherwise the id shows no shape, and the workload is a low guess.
    bool is_taken = false;
  };

  const SpeedModel& speed_of(const Entry& entry) const {
    return entry.speed->is_empty() ? overall_speed_ : *entry.speed;
  }
  double worth_of(size_t index) const;
  void measure(size_t index);
  void rank_all();
  std::optional<size_t> best_within(double seconds_left);

  std::span<const Case> cases_;
  uint64_t seed_;
  std::vector<Entry> entries_;
  std::vector<int64_t> times_run_;
  std::map<std::string_view, SpeedModel> speeds_;
  SpeedModel overall_speed_;
  // Each case stands under the worth that it had when it was last looked at, and under its negated place.
  std::priority_queue<std::pair<double, int64_t>> ranking_;
  int64_t timed_ = 0;
  int64_t timed_when_ranked_ = -1;
  bool has_been_asked_ = false;
};

}  // namespace fpconform
