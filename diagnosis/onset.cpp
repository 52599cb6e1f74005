#include "diagnosis/onset.h"

#include <map>

#include "cases/shapes/space.h"
#include "diagnosis/numbers.h"
#include "engine/run/run_case.h"

namespace fpconform {
namespace {

class AxisSearch {
 public:
  AxisSearch(Rerun& rerun, size_t axis) : rerun_(rerun), failed_(rerun.test), axis_(axis) {}

  void add_onsets(std::vector<Onset>& onsets) {
    const int64_t extent = failed_.shape[axis_];
    std::vector<int64_t> below;
    for (int64_t power = power_of_two_up_to(extent - 1); power >= 1; power /= 2) below.push_back(power);
    std::vector<int64_t> above{extent + 1};
    for (const int64_t tile : {8, 32, 128, 256}) above.push_back(round_up(extent + 1, tile));
    above.push_back(2 * power_of_two_up_to((2 * extent) - 1));
    for (const std::vector<int64_t>& ladder : {below, above}) {
      if (const std::optional<Onset> onset = border_along(ladder)) onsets.push_back(*onset);
    }
  }

 private:
  std::optional<Case> case_at(int64_t extent) const {
    // A larger case may take this many products, which even a plain kernel does in a fraction of a second.
    constexpr double kMostCost = 0x1p24;
    Shape shape = failed_.shape;
    failed_.space->set_extent(shape, axis_, extent);
    if (failed_.space->cost(shape) > std::max(kMostCost, failed_.space->cost(failed_.shape)))
      return std::nullopt;
    std::optional<Case> test = failed_.resize(shape);
    return test && test->shape.size() == shape.size() ? test : std::nullopt;
  }

  // Returns nothing for a case that the budget refuses, the kernel declines, or that says nothing either way.
  std::optional<bool> fails(const Case& test, uint64_t seed_offset) const {
    const Subject& subject = rerun_.subject;
    if (subject.is_late() || !rerun_.budget().spend(kWorkOfLaunch + test.space->cost(test.shape)))
      return std::nullopt;
    const std::optional<Result> result =
        run_case(test, subject.seed + seed_offset, subject.backend, subject.executor, subject.cancelled);
    if (!result || (result->status != Status::pass && !fails_run(result->status))) return std::nullopt;
    return result->status != Status::pass;
  }

  std::optional<bool> fails_at(int64_t extent, uint64_t seed_offset = 0) {
    const std::optional<Case> test = case_at(extent);
    if (!test) return std::nullopt;
    const auto [known, is_new] = known_.try_emplace({test->id, seed_offset});
    if (is_new) known->second = fails(*test, seed_offset);
    return known->second;
  }

  // Walks to the first extent that passes, and then halves the way back to the last that failed.
  std::optional<Onset> border_along(const std::vector<int64_t>& ladder) {
    int64_t failing = failed_.shape[axis_];
    for (int64_t passing : ladder) {
      const std::optional<bool> outcome = fails_at(passing);
      if (outcome == true) failing = passing;
      if (outcome != false) continue;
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

  // Returns the roundest extent between, since kernels branch at round ones and may decline the others.
  static int64_t split_between(int64_t low, int64_t high) {
    const auto step = power_of_two_up_to(low ^ (high - 1));
    return (high - 1) & -step;
  }

  std::optional<Onset> confirmed(int64_t passing, int64_t failing) {
    for (const uint64_t seed_offset : {1, 2}) {
      if (fails_at(passing, seed_offset) != false || fails_at(failing, seed_offset) != true)
        return std::nullopt;
    }
    const std::optional<Case> passes = case_at(passing);
    const std::optional<Case> breaks = case_at(failing);
    if (!passes || !breaks) return std::nullopt;
    return Onset{std::string(failed_.space->axes_of(failed_.shape)[axis_]), passes->shape[axis_],
                 breaks->shape[axis_]};
  }

  Rerun& rerun_;
  const Case& failed_;
  size_t axis_;
  std::map<std::pair<std::string, uint64_t>, std::optional<bool>> known_;
};

}  // namespace

std::vector<Onset> onsets_of(Rerun& rerun) {
  const Case& failed = rerun.test;
  if (failed.large || !failed.resize || failed.aim.follows_position) return {};
  const Budget::Share share(rerun.budget(), 1, "the search for where it begins");
  std::vector<Onset> onsets;
  for (size_t axis = 0; axis < failed.shape.size(); ++axis) AxisSearch(rerun, axis).add_onsets(onsets);
  return onsets;
}

}  // namespace fpconform
