#include "references/replay/group_limits.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "references/numerics/portable_math.h"
#include "references/numerics/vectors.h"
#include "references/replay/deviations.h"

namespace fpconform {
namespace {

constexpr double kFewestMembers = 8;
// Each kind of group has this chance to fail a kernel whose statistics are normal, with known deviations.
constexpr double kChanceOfKind = 1e-7;
// Another formula may lose this many times what the reference's does.
constexpr double kSizeMargin = 1.5;
constexpr double kDeviationsOfSize = 8;
// Real roundings are not quite unbiased, so a bias of this share of an output's deviation is never counted.
constexpr double kFreeBias = 0.25;

}  // namespace

GroupLimits::GroupLimits(Shape shape, std::span<const double> exact, std::vector<double> weights)
    : exact_(exact), weights_(std::move(weights)) {
  while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
  columns_ = shape.back();
  rows_ = std::ssize(exact) / columns_;
  using By = Grouping::By;
  groupings_.push_back({"the whole", By::rows, 1});
  int64_t rows_of_step = rows_;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    rows_of_step /= shape[axis];
    if (shape[axis] > 1 && shape[axis] < rows_)
      groupings_.push_back({fmt::format("axis {} at", axis), By::rows, shape[axis], rows_of_step});
  }
  const int64_t segments = ceil_div(columns_, kSegment);
  if (rows_ > 1) {
    groupings_.push_back({"row", By::rows, rows_});
    groupings_.push_back({"column", By::columns, columns_});
    if (segments > 1) groupings_.push_back({"block of 32 columns", By::segment_of_each_row, segments});
  }
  if (segments > 1) groupings_.push_back({"run of 32 outputs", By::segments, rows_ * segments});
  for (Grouping& grouping : groupings_) grouping.first = std::exchange(groups_, groups_ + grouping.count);
  members_ = sums_of([exact, weights = weights_.data()](int64_t i) {
    const double value = weights[i] > 0 ? exact[i] * weights[i] : 0;
    return Sums{one_if(weights[i] > 0), value * value, std::fabs(value)};
  });
  replayed_.resize(members_.size());
}

int64_t GroupLimits::group_of(const Grouping& grouping, int64_t row, int64_t column) const {
  switch (grouping.by) {
    case Grouping::By::rows: return row / grouping.rows_of_step % grouping.count;
    case Grouping::By::segments: return (row * ceil_div(columns_, kSegment)) + (column / kSegment);
    case Grouping::By::segment_of_each_row: return column / kSegment;
    default: return column;
  }
}

template <class Terms>
std::vector<GroupLimits::Sums> GroupLimits::sums_of(Terms terms) const {
  const int64_t segments = ceil_div(columns_, kSegment);
  std::vector<Sums> sums(static_cast<size_t>(groups_));
  std::vector<double> of_row(static_cast<size_t>(statistics * columns_));
  std::vector<double> of_columns(of_row.size());
  std::vector<Sums> of_segments(static_cast<size_t>(segments));
  const auto add = [](Sums& total, const Sums& part) {
    for (size_t i = 0; i < part.size(); ++i) total[i] += part[i];
  };
  for (int64_t row = 0; row < rows_; ++row) {
    vectorized([terms, segments, first = row * columns_, width = columns_, each = of_row.data(),
                totals = of_columns.data(), parts = of_segments.data()] {
      FPCONFORM_INDEPENDENT_TURNS
      for (int64_t j = 0; j < width; ++j) {
        const Sums term = terms(first + j);
        each[j] = term[0];
        each[width + j] = term[1];
        each[(2 * width) + j] = term[2];
      }
      for (int64_t j = 0; j < statistics * width; ++j) totals[j] += each[j];
      for (int64_t at = 0; at < statistics * segments; ++at) {
        const int64_t left = at / statistics * kSegment;
        parts[at / statistics][at % statistics] =
            sum_in_lanes(std::min(kSegment, width - left),
                         [run = each + (at % statistics * width) + left](int64_t j) { return run[j]; });
      }
    });
    Sums whole_row{};
    for (const Sums& part : of_segments) add(whole_row, part);
    for (const Grouping& grouping : groupings_) {
      if (grouping.by == Grouping::By::columns) continue;
      Sums* const first = &sums[grouping.first + group_of(grouping, row, 0)];
      if (grouping.by == Grouping::By::rows) {
        add(*first, whole_row);
      } else {
        for (int64_t at = 0; at < segments; ++at) add(first[at], of_segments[at]);
      }
    }
  }
  const auto columns = std::ranges::find(groupings_, Grouping::By::columns, &Grouping::by);
  for (int64_t j = 0; columns != groupings_.end() && j < columns_; ++j)
    sums[columns->first + j] = {of_columns[j], of_columns[columns_ + j], of_columns[(2 * columns_) + j]};
  return sums;
}

template <class Error>
std::vector<GroupLimits::Sums> GroupLimits::statistics_of(Error error) const {
  std::vector<Sums> sums = sums_of([error, exact = exact_.data(), weights = weights_.data()](int64_t i) {
    const double weighted = error(i) * weights[i];
    const double product = weighted * exact[i] * weights[i];
    const bool counts = std::fabs(product) < kInfinity;
    return Sums{counts ? weighted * weighted : 0, counts ? product : 0, counts ? weighted : 0};
  });
  // Each statistic becomes one whose deviation is that of a single output, if the outputs err independently.
  for (size_t group = 0; group < sums.size(); ++group) {
    const double count = std::max(members_[group][0], 1.0);
    const double energy = members_[group][1];
    Sums& each = sums[group];
    each = {std::sqrt(each[size] / count), energy > 0 ? each[slope] / std::sqrt(energy) : 0,
            each[offset] / std::sqrt(count)};
  }
  return sums;
}

void GroupLimits::add(std::span<const double> replayed) {
  const std::vector<Sums> sums = statistics_of(
      [values = replayed.data(), exact = exact_.data()](int64_t i) { return values[i] - exact[i]; });
  for (size_t group = 0; group < sums.size(); ++group) {
    replayed_[group].sizes += sums[group][size];
    for (size_t i = 0; i < statistics; ++i) replayed_[group].squares[i] += sums[group][i] * sums[group][i];
  }
  ++replays_;
}

std::vector<GroupLimits::Sums> GroupLimits::limits_of(const Grouping& grouping) const {
  // The deviations are taken as shares of the group's size, so that groups can be compared.
  std::vector<Sums> limits(static_cast<size_t>(grouping.count));
  Sums pooled{};
  double pooled_groups = 0;
  for (int64_t group = 0; group < grouping.count; ++group) {
    const OverReplays& seen = replayed_[grouping.first + group];
    if (seen.squares[size] == 0) continue;
    Sums& shares = limits[group];
    shares = {std::max(1 - (seen.sizes * seen.sizes / replays_ / seen.squares[size]), 0.0),
              seen.squares[slope] / seen.squares[size], seen.squares[offset] / seen.squares[size]};
    for (size_t i = 0; i < statistics; ++i) pooled[i] += shares[i];
    ++pooled_groups;
  }
  const double reach = std::sqrt(2 * portable::log(static_cast<double>(grouping.count) / kChanceOfKind));
  for (int64_t group = 0; group < grouping.count; ++group) {
    const auto [count, energy, sizes] = members_[grouping.first + group];
    const double usual = std::sqrt(replayed_[grouping.first + group].squares[size] / replays_);
    Sums& limit = limits[group];
    if (count < kFewestMembers || !(usual > 0)) {
      limit.fill(kInfinity);
      continue;
    }
    const auto deviation = [&](Statistic statistic, double if_independent) {
      return std::max(if_independent, lifted(std::sqrt(limit[statistic]),
                                             std::sqrt(pooled[statistic] / pooled_groups), replays_));
    };
    limit = {
        usual * (kSizeMargin + (kDeviationsOfSize * deviation(size, 1 / std::sqrt(2 * count)))),
        usual * ((reach * deviation(slope, 1)) + (energy > 0 ? kFreeBias * sizes / std::sqrt(energy) : 0)),
        usual * ((reach * deviation(offset, 1)) + (kFreeBias * std::sqrt(count)))};
  }
  return limits;
}

double GroupLimits::limit_of_slope() const {
  return limits_of(groupings_.front()).front()[slope] / std::sqrt(members_.front()[1]);
}

std::string GroupLimits::describe(const Grouping& grouping, int64_t group, Statistic statistic,
                                  const Sums& got, const Sums& limit) const {
  const std::string place = grouping.count == 1 ? grouping.noun : fmt::format("{} {}", grouping.noun, group);
  if (statistic == slope) {
    const double norm = std::sqrt(members_[grouping.first + group][1]);
    return fmt::format("{} is too {} by a share of at least {:.2g}, where {:.2g} is allowed", place,
                       got[slope] > 0 ? "large" : "small", std::fabs(got[slope]) / norm, limit[slope] / norm);
  }
  const double times = std::fabs(got[statistic]) / limit[statistic];
  if (statistic == size)
    return fmt::format("{} has errors of {:.2g} times the size that is allowed", place, times);
  return fmt::format("{} lies too {}, by {:.2g} times what is allowed", place,
                     got[offset] > 0 ? "high" : "low", times);
}

GroupFinding GroupLimits::measure(std::span<const double> errors) const {
  const std::vector<Sums> sums = statistics_of([values = errors.data()](int64_t i) { return values[i]; });
  GroupFinding worst;
  const Grouping* worst_grouping = nullptr;
  std::vector<bool> failing;
  for (const Grouping& grouping : groupings_) {
    const std::vector<Sums> limits = limits_of(grouping);
    std::vector<bool> fails(limits.size());
    for (int64_t group = 0; group < grouping.count; ++group) {
      const Sums& got = sums[grouping.first + group];
      for (const Statistic statistic : {slope, offset, size}) {
        const double share = std::fabs(got[statistic]) / limits[group][statistic];
        if (share > 1) fails[group] = true;
        if (!(share > worst.share)) continue;
        worst = {share, share > 1 ? describe(grouping, group, statistic, got, limits[group]) : ""};
        worst_grouping = &grouping;
      }
    }
    if (worst_grouping == &grouping) failing = std::move(fails);
  }
  for (int64_t i = 0; worst_grouping != nullptr && worst.share > 1 && i < std::ssize(errors); ++i) {
    if (failing[group_of(*worst_grouping, i / columns_, i % columns_)]) worst.members.push_back(i);
  }
  return worst;
}

}  // namespace fpconform
