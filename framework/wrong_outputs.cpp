#include "framework/wrong_outputs.h"

#include <fmt/format.h>

#include <algorithm>

namespace fpconform {
namespace {

constexpr size_t kMostRanges = 6;

// "3, 16-31 of 64"
std::string describe_positions(const Marks& wrong) {
  const auto text = [](int64_t first, int64_t last) {
    return first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last);
  };
  std::vector<std::string> ranges;
  for (int64_t first = 0; first < wrong.size() && ranges.size() <= kMostRanges; ++first) {
    if (!wrong[first]) continue;
    int64_t last = first;
    while (last + 1 < wrong.size() && wrong[last + 1]) ++last;
    ranges.push_back(text(first, last));
    first = last;
  }
  if (ranges.size() <= kMostRanges) return fmt::format("{} of {}", join(ranges, ", "), wrong.size());
  int64_t last = wrong.size() - 1;
  while (!wrong[last]) --last;
  int64_t first = last;
  while (wrong[first - 1]) --first;
  ranges.resize(kMostRanges - 2);
  ranges.insert(ranges.end(), {"...", text(first, last)});
  return fmt::format("{} ({} of {})", join(ranges, ", "), wrong.count(0, wrong.size()), wrong.size());
}

std::string axis_name(size_t axis, size_t rank) {
  if (rank == 1) return "elements";
  if (axis + 1 == rank) return "columns";
  if (axis + 2 == rank) return "rows";
  return axis == 0 ? "batch items" : fmt::format("axis {} at", axis);
}

}  // namespace

void WrongOutputs::add_counts(const WrongOutputs& other) {
  std::ranges::transform(errors, other.errors, errors.begin(), std::plus());
  std::ranges::transform(by_expected_code, other.by_expected_code, by_expected_code.begin(), std::plus());
}

std::vector<std::string> WrongOutputs::places() const {
  std::vector<Marks> along(spec.shape.begin(), spec.shape.end());
  const int64_t columns = spec.columns();
  for (int64_t first = 0; first < is_wrong.size(); first += columns) {
    if (is_wrong.count(first, first + columns) == 0) continue;
    along.back().add_run(0, is_wrong, first, columns);
    const Shape position = coordinates(spec.shape, first);
    for (size_t axis = 0; axis + 1 < along.size(); ++axis) along[axis].add(position[axis]);
  }
  std::vector<std::string> lines;
  lines.reserve(along.size());
  for (size_t axis = 0; axis < along.size(); ++axis)
    lines.push_back(
        fmt::format("{} {} {}", spec.name, axis_name(axis, along.size()), describe_positions(along[axis])));
  return lines;
}

}  // namespace fpconform
