#pragma once

// An error that is too small to show in one output shows in many. These tests hold the size, the slope and
// the offset of the errors in each group of outputs to those of the replays.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "framework/tensor.h"

namespace fpconform {

// The statistic that is furthest toward its limit.
struct GroupFinding {
  double share = 0;  // This is its share of the limit, so above 1 it fails.
  std::string text;
  std::vector<int64_t> members;  // These are the outputs of the groups of that kind that fail.
};

class GroupLimits {
 public:
  // Each error is multiplied by its weight, which is 0 for an output that takes no part. `exact` outlives
  // this.
  GroupLimits(Shape shape, std::span<const double> exact, std::vector<double> weights);

  void add(std::span<const double> replayed);
  GroupFinding measure(std::span<const double> errors) const;

  double weight(int64_t index) const { return weights_[index]; }
  // Returns the largest relative error of all outputs together that passes.
  double limit_of_slope() const;

 private:
  static constexpr int64_t kSegment = 32;
  enum Statistic : uint8_t { size, slope, offset, statistics };
  using Sums = std::array<double, statistics>;

  // A way to divide the outputs into groups. A segment is up to kSegment neighbours in one row.
  struct Grouping {
    enum class By : uint8_t { rows, segments, segment_of_each_row, columns };

    std::string noun;
    By by;
    int64_t count;
    int64_t rows_of_step = 1;  // The group changes after this many rows.
    int64_t first = 0;         // This is the place of its first group among all.
  };

  struct OverReplays {
    double sizes = 0;
    Sums squares{};
  };

  int64_t group_of(const Grouping& grouping, int64_t row, int64_t column) const;
  template <class Terms>
  std::vector<Sums> sums_of(Terms terms) const;
  template <class Error>
  std::vector<Sums> statistics_of(Error error) const;
  std::vector<Sums> limits_of(const Grouping& grouping) const;
  std::string describe(const Grouping& grouping, int64_t group, Statistic statistic, const Sums& got,
                       const Sums& limit) const;

  int64_t columns_;
  int64_t rows_;
  std::span<const double> exact_;
  std::vector<double> weights_;
  std::vector<Grouping> groupings_;
  int64_t groups_ = 0;
  // For each group, these count its members, and add up the squares and the sizes of their weighted values.
  std::vector<Sums> members_;
  std::vector<OverReplays> replayed_;
  int replays_ = 0;
};

}  // namespace fpconform
