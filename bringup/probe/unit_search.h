#pragma once

// Finds a unit that gives the very bits of some measured sums. It tries every set of parameters, in stages:
// the shortest sums refute nearly all, and each doubling of their length adds the steps and promotions that
// it shows.

#include "bringup/probe/sum_bench.h"
#include "framework/accumulator.h"

namespace fpconform {

// Returns true if the unit gives each of the sums.
bool gives_all(const Accumulator& unit, const MeasuredSums& sums);

class UnitSearch {
 public:
  // `depths` double from 2 on, and end with the longest step or chain that is looked for.
  explicit UnitSearch(const std::vector<int64_t>& depths);

  // Sums of the family that the search is for take part in each stage that they fit. Those of another family
  // only decide at the end.
  enum class From : uint8_t { this_family, another_family };
  void add(const MeasuredSums& sums, From from = From::this_family);

  // Returns a GPU's unit if one fits, and else the plainest that does. It gives up after a few seconds' work.
  std::optional<Accumulator> find();

  const MeasuredSums& sums() const { return stages_.back().sums; }

  // After a search that found nothing, these return the unit that came furthest, if any came far, and the
  // length of the sums that it gave.
  const std::optional<Accumulator>& furthest() const { return furthest_; }
  int64_t furthest_depth() const { return stages_[furthest_stage_].depth; }

 private:
  // A stage settles some parameters, by sums that do not depend on the later ones.
  enum class Settles : uint8_t { steps, c, range };
  struct Stage {
    Settles settles;
    int64_t depth;
    MeasuredSums sums;
    // So many sums at the front have refuted a unit. A unit meets the rest only once it has passed all such
    // sums, since most units that pass one stage fail the next.
    size_t telling = 0;
  };
  enum class Among : uint8_t { telling, rest };

  std::vector<Accumulator> refinements(const Accumulator& unit, size_t stage) const;
  bool passes(const Accumulator& unit, size_t stage, Among among);
  void note_progress(const Accumulator& unit, size_t stage);
  std::optional<Accumulator> find_from(const Accumulator& root);
  std::optional<Accumulator> find_among_gpus();

  std::vector<Stage> stages_;
  bool has_block_scales_ = false;
  // No unit of fewer alignment bits is left, since more sums only refute more. The second is for the units
  // that promote every product.
  std::array<int, 2> least_alignment_bits_{};
  int64_t work_ = 0;
  std::optional<Accumulator> furthest_;
  size_t furthest_stage_ = 0;
};

}  // namespace fpconform
