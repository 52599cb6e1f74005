#pragma once

// One pass over all outputs of a matrix, to find those that are worth a replay.

#include <string>
#include <vector>

#include "framework/problem.h"
#include "references/sharp/replayable.h"

namespace fpconform {

// What the replays of a sample lost, as shares of the norm.
struct Usual {
  double size;
  double slope;
  double unseen;
};

struct SuspectGroup {
  std::string_view kind;  // "output", "row", "column" or "tile"
  Region region;
  double strangeness;  // above 1
  double share;        // of the squared errors of the whole matrix
};

struct Screening {
  std::vector<SuspectGroup> suspects;  // the strangest few of each kind, the strangest first
  int64_t left_out = 0;                // further ones
  int64_t accept_zero = 0;             // about how many outputs a zero would pass for
};

Screening screen_matrix(const Replayable& matrix, const Tensor& out, int64_t index, const Encoding& encoding,
                        const Usual& usual);

}  // namespace fpconform
