#include "diagnosis/onset.h"

#include <bit>
#include <map>

#include "cases/shapes/space.h"

namespace fpconform {
namespace {

class AxisSearch {
 public:
  AxisSearch(const Case& failed, size_t axis, const FailsWithSeed& fails)
      : failed_(failed), axis_(axis), fails_(fails) {}

  void add_onsets(std::vector<Onset>& onsets) {
    const int64_t own = failed_.shape[axis_];
    std::vector<int64_t> below;
    for (auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(own - 1))); power >= 1;
         power /= 2)
      below.push_back(power);
    std::vector<int64_t> above{own + 1};
    for (const int64_t tile : {8, 32, 128, 256}) above.push_back(round_up(own + 1, tile));
    above.push_back(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * own))));
    for (const std::vector<int64_t>& ladder : {below, above}) {
      if (const std::optional<Onset> onset = border_along(ladder)) onsets.push_back(*onset);
    }
  }

 private:
  std::optional<Case> case_at(int64_t extent) const {
    constexpr double kMostCost = 0x1p24;
    Shape shape = failed_.shape;
    failed_.space->set_extent(shape, axis_, extent);
    if (failed_.space->cost(shape) > std::max(kMostCost, failed_.space->cost(failed_.shape)))
      return std::nullopt;
    std::optional<Case> test = failed_.resize(shape);
    return test && test->shape.size() == shape.size() ? test : std::nullopt;
  }

  std::optional<bool> fails_at(int64_t extent, uint64_t seed_offset = 0) {
    const std::optional<Case> test = case_at(extent);
    if (!test) return std::nullopt;
    const auto [known, is_new] = known_.try_emplace({test->id, seed_offset});
    if (is_new) known->second = fails_(*test, seed_offset);
    return known->second;
  }

  // Walks to the first extent that passes, and then halves the way back to the last that failed.
  std::optional<Onset> border_along(const std::vector<int64_t>& ladder) {
    int64_t failing = failed_.shape[axis_];
    for (int64_t passing : ladder) {
      const std::optional<bool> fails = fails_at(passing);
      if (fails == true) failing = passing;
      if (fails != false) continue;
      while (std::abs(passing - failing) > 1) {
        const int64_t middle = split_between(std::min(passing, failing), std::max(passing, failing));
        const std::optional<bool> there = fails_at(middle);
        if (!there) break;
        (*there ? failing : passing) = middle;
      }
      return confirmed(passing, failing);
    }
    return std::nullopt;
  }

  // The roundest extent between, since kernels branch at round ones and may decline the others.
  static int64_t split_between(int64_t low, int64_t high) {
    const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(low ^ (high - 1))));
    return (high - 1) & -step;
  }

  std::optional<Onset> confirmed(int64_t passing, int64_t failing) {
    for (const uint64_t seed_offset : {1, 2}) {
      if (fails_at(passing, seed_offset) != false || fails_at(failing, seed_offset) != true)
        return std::nullopt;
    }
    const std::optional<Case> passes = case_at(passing);
    const std::optional<Case> fails = case_at(failing);
    if (!passes || !fails) return std::nullopt;
    return Onset{std::string(failed_.space->axes_of(failed_.shape)[axis_]), passes->shape[axis_],
                 fails->shape[axis_]};
  }

  const Case& failed_;
  size_t axis_;
  const FailsWithSeed& fails_;
  std::map<std::pair<std::string, uint64_t>, std::optional<bool>> known_;
};

}  // namespace

std::vector<Onset> onsets_of(const Case& failed, const FailsWithSeed& fails) {
  std::vector<Onset> onsets;
  for (size_t axis = 0; failed.resize && !failed.aim.follows_position && axis < failed.shape.size(); ++axis)
    AxisSearch(failed, axis, fails).add_onsets(onsets);
  return onsets;
}

}  // namespace fpconform
