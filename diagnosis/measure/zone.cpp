#include "diagnosis/measure/zone.h"

#include <fmt/format.h>

#include <array>
#include <optional>

#include "diagnosis/numbers.h"

namespace fpconform {
namespace {

using Members = std::vector<bool>;
using Ends = std::pair<int64_t, int64_t>;  // They are the first and the last position.

// A reader sees a pattern in this many ranges, and more of them are mere scatter.
constexpr size_t kMostRuns = 4;
// Some outputs of a wrong tile are right by chance, so this share of wrong ones fills it.
constexpr double kFilled = 0.7;

int64_t count_of(const Members& flags) { return std::count(flags.begin(), flags.end(), true); }

bool fills(int64_t part, int64_t whole) {
  return static_cast<double>(part) >= kFilled * static_cast<double>(whole);
}

std::vector<Ends> runs_of(const Members& has) {
  std::vector<Ends> runs;
  for (int64_t at = 0; at < std::ssize(has); ++at) {
    if (!has[at]) continue;
    if (runs.empty() || runs.back().second != at - 1) runs.emplace_back(at, at);
    runs.back().second = at;
  }
  return runs;
}

// A set of positions along one axis.
struct AxisSet {
  Members has;
  std::string text;  // It is empty if the set has them all.
  bool is_regular = true;
};

AxisSet exactly(const Members& wrong) {
  if (count_of(wrong) == std::ssize(wrong)) return {wrong};
  return {wrong, ranges_text(wrong), runs_of(wrong).size() <= kMostRuns};
}

std::optional<AxisSet> periodic(const Members& wrong, Ends span) {
  const int64_t count = count_of(wrong);
  for (int64_t period = 2; period <= 2 * kLargestTile && 2 * period <= span.second - span.first;
       period *= 2) {
    Members residues(period);
    for (int64_t at = span.first; at <= span.second; ++at)
      residues[at % period] = residues[at % period] || wrong[at];
    Members has(wrong.size());
    const int64_t first = span.first / period * period;
    const int64_t end = std::min(round_up(span.second + 1, period), std::ssize(wrong));
    for (int64_t at = first; at < end; ++at) has[at] = residues[at % period];
    // A pattern is nine tenths wrong, repeats three times, and spares at least an eighth of its period.
    if (10 * count < 9 * count_of(has) || count < 3 * count_of(residues) ||
        8 * count_of(residues) > 7 * period)
      continue;
    const std::string within =
        first == 0 && end == std::ssize(wrong) ? "" : fmt::format(" from {} to {}", first, end - 1);
    return AxisSet{has, fmt::format("{} of each {}{}", ranges_text(residues), period, within),
                   runs_of(residues).size() <= kMostRuns};
  }
  return std::nullopt;
}

// Returns the plainest set that has the wrong positions.
AxisSet around(const Members& wrong) {
  const std::vector<Ends> runs = runs_of(wrong);
  if (runs.size() == 1) return exactly(wrong);
  Ends span{runs.front().first, runs.back().second};
  if (const std::optional<AxisSet> found = periodic(wrong, span)) return *found;
  int64_t widest_gap = 0;
  for (size_t i = 1; i < runs.size(); ++i)
    widest_gap = std::max(widest_gap, runs[i].first - runs[i - 1].second - 1);
  // Narrower gaps than four positions are outputs that are right by chance.
  if (runs.size() <= kMostRuns && widest_gap >= 4) return exactly(wrong);
  // An end that is no wider than the gaps is one more gap.
  if (span.first <= 2 * widest_gap) span.first = 0;
  if (std::ssize(wrong) - 1 - span.second <= 2 * widest_gap) span.second = std::ssize(wrong) - 1;
  Members has(wrong.size());
  std::fill(has.begin() + span.first, has.begin() + span.second + 1, true);
  return exactly(has);
}

Zone product_of(const TensorSpec& spec, const std::array<AxisSet, 3>& sets, std::string_view item_name) {
  const std::array<std::string_view, 3> names{item_name, "rows",
                                              spec.shape.size() == 1 ? "elements" : "columns"};
  Zone zone;
  std::vector<std::string> texts;
  for (size_t axis = 0; axis < sets.size(); ++axis) {
    if (sets[axis].text.empty()) continue;
    texts.push_back(fmt::format("{} {}", names[axis], sets[axis].text));
    zone.is_regular = zone.is_regular && sets[axis].is_regular;
  }
  if (texts.empty()) return zone;
  if (zone.is_regular) zone.text = join(texts, ", ");
  zone.outside.reserve(spec.size());
  for (int64_t line = 0; line < spec.size() / spec.columns(); ++line) {
    const bool has_line = sets[0].has[line / spec.rows()] && sets[1].has[line % spec.rows()];
    for (const bool has_column : sets[2].has) zone.outside.push_back(!has_line || !has_column);
  }
  return zone;
}

std::optional<Zone> tiles_of(const TensorSpec& spec, const std::vector<int64_t>& wrong, int64_t height,
                             int64_t width) {
  const int64_t down = ceil_div(spec.rows(), height);
  const int64_t across = ceil_div(spec.columns(), width);
  const auto tile_of = [&](int64_t index) {
    const Position at = position_in(spec, index);
    return (((at.item * down) + (at.row / height)) * across) + (at.column / width);
  };
  Members touched(spec.matrices() * down * across);
  int64_t inside = 0;
  for (const int64_t index : wrong) {
    const int64_t tile = tile_of(index);
    if (touched[tile]) continue;
    touched[tile] = true;
    inside += std::min(height, spec.rows() - (tile / across % down * height)) *
              std::min(width, spec.columns() - (tile % across * width));
    if (!fills(std::ssize(wrong), inside)) return std::nullopt;
  }
  Zone zone{.text = fmt::format("tiles {} of the {}x{} tiles of {}x{}", ranges_text(touched),
                                spec.matrices() * down, across, height, width)};
  zone.is_tiles = true;
  for (int64_t index = 0; index < spec.size(); ++index) zone.outside.push_back(!touched[tile_of(index)]);
  return zone;
}

// Returns the largest tiles that the wrong outputs fill.
std::optional<Zone> filled_tiles(const TensorSpec& spec, const std::vector<int64_t>& wrong) {
  // These are the usual tiles of thread blocks and of waves, the largest first.
  constexpr std::array<int64_t, 12> kHeights{256, 128, 256, 128, 64, 128, 64, 16, 32, 16, 16, 1};
  constexpr std::array<int64_t, 12> kWidths{256, 256, 128, 128, 128, 64, 64, 128, 32, 64, 16, 64};
  for (size_t i = 0; i < kHeights.size(); ++i) {
    if (kHeights[i] > spec.rows() || kWidths[i] > spec.columns()) continue;
    if (std::optional<Zone> zone = tiles_of(spec, wrong, kHeights[i], kWidths[i])) return zone;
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

std::vector<Zone> zones_of(const TensorSpec& spec, const std::vector<bool>& is_wrong,
                           std::string_view item_name) {
  std::vector<Zone> zones(1);
  std::array along{Members(spec.matrices()), Members(spec.rows()), Members(spec.columns())};
  std::vector<int64_t> wrong;
  for (int64_t index = 0; index < std::ssize(is_wrong); ++index) {
    if (!is_wrong[index]) continue;
    const Position at = position_in(spec, index);
    along[0][at.item] = along[1][at.row] = along[2][at.column] = true;
    wrong.push_back(index);
  }
  if (wrong.empty()) return zones;
  for (const auto describe : {around, exactly}) {
    Zone zone = product_of(spec, {describe(along[0]), describe(along[1]), describe(along[2])}, item_name);
    if (zone.outside != zones.back().outside) zones.push_back(std::move(zone));
  }
  if (fills(std::ssize(wrong), spec.size() - count_of(zones.back().outside))) return zones;
  if (std::optional<Zone> tiles = filled_tiles(spec, wrong)) zones.push_back(*std::move(tiles));
  zones.push_back({.outside = is_wrong, .is_regular = false});
  zones.back().outside.flip();
  return zones;
}

}  // namespace fpconform
