#pragma once

// The kinds of input that real bugs need, each in terms of what the example shows of the arguments.

#include "cases/varied/example.h"
#include "framework/result.h"

namespace fpconform::varied {

struct Hazard {
  Kind kind;
  Edits edits;
  bool is_crossed = false;  // It is in the smoke tier, and meets every class of shapes in the standard tier.
  std::string aim;          // It is empty for the usual one of its kind.
};

// Returns the mistakes that the cases of a kind are for.
std::string_view aim_of(Kind kind);

// These are all but the scales that steering.h finds.
std::vector<Hazard> hazards_of(const Example& example, Tier tier);

}  // namespace fpconform::varied
