#include "diagnosis/measure/area.h"

#include <fmt/format.h>

#include <array>
#include <optional>

namespace fpconform {
namespace {

using Flags = std::vector<bool>;
using Ends = std::pair<int64_t, int64_t>;  // the first and the last

constexpr size_t kMostRuns = 4;
// Some outputs of a wrong stretch are right by chance.
constexpr double kFilled = 0.7;

int64_t count_of(const Flags& flags) { return std::count(flags.begin(), flags.end(), true); }

bool fills(int64_t part, int64_t whole) {
  return static_cast<double>(part) >= kFilled * static_cast<double>(whole);
}

std::vector<Ends> runs_of(const Flags& has) {
  std::vector<Ends> runs;
  for (int64_t at = 0; at < std::ssize(has); ++at) {
    if (!has[at]) continue;
    if (runs.empty() || runs.back().second != at - 1) runs.emplace_back(at, at);
    runs.back().second = at;
  }
  return runs;
}

// Some positions of one axis.
struct Stretch {
  Flags has;
  std::string text;  // empty if it has them all
  bool is_regular = true;
};

Stretch exactly(const Flags& wrong) {
  if (count_of(wrong) == std::ssize(wrong)) return {wrong};
  return {wrong, ranges_text(wrong), runs_of(wrong).size() <= kMostRuns};
}

std::optional<Stretch> periodic(const Flags& wrong, Ends span) {
  const int64_t count = count_of(wrong);
  for (int64_t period = 2; period <= 512 && 2 * period <= span.second - span.first; period *= 2) {
    Flags residues(period);
    for (int64_t at = span.first; at <= span.second; ++at)
      residues[at % period] = residues[at % period] || wrong[at];
    Flags has(wrong.size());
    const int64_t first = span.first / period * period;
    const int64_t end = std::min(round_up(span.second + 1, period), std::ssize(wrong));
    for (int64_t at = first; at < end; ++at) has[at] = residues[at % period];
    if (10 * count < 9 * count_of(has) || count < 3 * count_of(residues) ||
        8 * count_of(residues) > 7 * period)
      continue;
    const std::string within =
        first == 0 && end == std::ssize(wrong) ? "" : fmt::format(" from {} to {}", first, end - 1);
    return Stretch{has, fmt::format("{} of each {}{}", ranges_text(residues), period, within),
                   runs_of(residues).size() <= kMostRuns};
  }
  return std::nullopt;
}

// The plainest stretch that has the wrong positions.
Stretch around(const Flags& wrong) {
  const std::vector<Ends> runs = runs_of(wrong);
  if (runs.size() == 1) return exactly(wrong);
  Ends span{runs.front().first, runs.back().second};
  if (const std::optional<Stretch> found = periodic(wrong, span)) return *found;
  int64_t widest_gap = 0;
  for (size_t i = 1; i < runs.size(); ++i)
    widest_gap = std::max(widest_gap, runs[i].first - runs[i - 1].second - 1);
  if (runs.size() <= kMostRuns && widest_gap >= 4) return exactly(wrong);
  // An end that is no wider than the gaps is one more gap.
  if (span.first <= 2 * widest_gap) span.first = 0;
  if (std::ssize(wrong) - 1 - span.second <= 2 * widest_gap) span.second = std::ssize(wrong) - 1;
  Flags has(wrong.size());
  std::fill(has.begin() + span.first, has.begin() + span.second + 1, true);
  return exactly(has);
}

Area product_of(const TensorSpec& spec, const std::array<Stretch, 3>& stretches, std::string_view item_name) {
  const std::array<std::string_view, 3> names{item_name, "rows",
                                              spec.shape.size() == 1 ? "elements" : "columns"};
  Area area;
  std::vector<std::string> texts;
  for (size_t axis = 0; axis < stretches.size(); ++axis) {
    if (stretches[axis].text.empty()) continue;
    texts.push_back(fmt::format("{} {}", names[axis], stretches[axis].text));
    area.is_regular = area.is_regular && stretches[axis].is_regular;
  }
  if (texts.empty()) return area;
  if (area.is_regular) area.text = join(texts, ", ");
  area.outside.reserve(spec.size());
  for (int64_t line = 0; line < spec.size() / spec.columns(); ++line) {
    const bool has_line = stretches[0].has[line / spec.rows()] && stretches[1].has[line % spec.rows()];
    for (const bool has_column : stretches[2].has) area.outside.push_back(!has_line || !has_column);
  }
  return area;
}

std::optional<Area> tiles_of(const TensorSpec& spec, const std::vector<int64_t>& wrong, int64_t height,
                             int64_t width) {
  const int64_t down = ceil_div(spec.rows(), height);
  const int64_t across = ceil_div(spec.columns(), width);
  const auto tile_of = [&](int64_t index) {
    const Position at = position_in(spec, index);
    return (((at.item * down) + (at.row / height)) * across) + (at.column / width);
  };
  Flags touched(spec.matrices() * down * across);
  int64_t inside = 0;
  for (const int64_t index : wrong) {
    const int64_t tile = tile_of(index);
    if (touched[tile]) continue;
    touched[tile] = true;
    inside += std::min(height, spec.rows() - (tile / across % down * height)) *
              std::min(width, spec.columns() - (tile % across * width));
    if (!fills(std::ssize(wrong), inside)) return std::nullopt;
  }
  Area area{.text = fmt::format("tiles {} of the {}x{} tiles of {}x{}", ranges_text(touched),
                                spec.matrices() * down, across, height, width)};
  area.is_tiles = true;
  for (int64_t index = 0; index < spec.size(); ++index) area.outside.push_back(!touched[tile_of(index)]);
  return area;
}

// The largest tiles that the wrong outputs fill.
std::optional<Area> filled_tiles(const TensorSpec& spec, const std::vector<int64_t>& wrong) {
  constexpr std::array<std::pair<int64_t, int64_t>, 12> kTiles{{{256, 256},
                                                                {128, 256},
                                                                {256, 128},
                                                                {128, 128},
                                                                {64, 128},
                                                                {128, 64},
                                                                {64, 64},
                                                                {16, 128},
                                                                {32, 32},
                                                                {16, 64},
                                                                {16, 16},
                                                                {1, 64}}};
  for (const auto& [height, width] : kTiles) {
    if (height > spec.rows() || width > spec.columns()) continue;
    if (std::optional<Area> area = tiles_of(spec, wrong, height, width)) return area;
  }
  return std::nullopt;
}

}  // namespace

std::string ranges_text(const std::vector<bool>& has) {
  const std::vector<Ends> runs = runs_of(has);
  std::vector<std::string> texts;
  for (const auto& [first, last] : std::span(runs).first(std::min(runs.size(), kMostRuns)))
    texts.push_back(first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last));
  if (runs.size() > kMostRuns)
    texts.push_back(fmt::format("... {} ({} in all)", runs.back().second, count_of(has)));
  return join(texts, ", ");
}

std::vector<Area> areas_around(const TensorSpec& spec, const std::vector<bool>& is_wrong,
                               std::string_view item_name) {
  std::vector<Area> areas(1);
  std::array along{Flags(spec.matrices()), Flags(spec.rows()), Flags(spec.columns())};
  std::vector<int64_t> wrong;
  for (int64_t index = 0; index < std::ssize(is_wrong); ++index) {
    if (!is_wrong[index]) continue;
    const Position at = position_in(spec, index);
    along[0][at.item] = along[1][at.row] = along[2][at.column] = true;
    wrong.push_back(index);
  }
  if (wrong.empty()) return areas;
  for (const auto describe : {around, exactly}) {
    Area area = product_of(spec, {describe(along[0]), describe(along[1]), describe(along[2])}, item_name);
    if (area.outside != areas.back().outside) areas.push_back(std::move(area));
  }
  if (fills(std::ssize(wrong), spec.size() - count_of(areas.back().outside))) return areas;
  if (std::optional<Area> tiles = filled_tiles(spec, wrong)) areas.push_back(*std::move(tiles));
  areas.push_back({.outside = is_wrong, .is_regular = false});
  areas.back().outside.flip();
  return areas;
}

}  // namespace fpconform
