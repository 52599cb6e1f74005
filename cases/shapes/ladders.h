#pragma once

// The shapes at which hazards run. docs/cases.md describes them.

#include <span>

#include "cases/shapes/space.h"

namespace fpconform {

// Returns a few cheap shapes, in which each axis has an extent of 1, a small one, whole tiles, a ragged one
// and a long one.
std::vector<Shape> hazard_shapes(const Space& space);

// A sum of this many ones overflows f16.
inline constexpr int64_t kPastF16 = 66048;

struct Rung {
  Shape shape;
  Tier tier = Tier::standard;
};

// Returns shapes that climb each axis up to 65,536, in steps of at most a factor of 2.
std::span<const Rung> ladders_of(const Space& space);

}  // namespace fpconform
