#pragma once

// These functions make the common kinds of output reference, and make references out of other references.

#include "references/check/reference.h"

namespace fpconform {

// The rules for an output whose elements can be worked out one by one. An index counts through the tensor.
// Only `expect` is required, and the others are those of Expectations and OutputReference.
struct PointwiseRules {
  std::function<Expectation(int64_t index)> expect;
  std::function<std::vector<Element>(int64_t index)> describe;
  std::function<bool(int64_t index, int64_t count, Brackets& brackets)> bracket;
  std::function<std::optional<Extremes>(int64_t index, int64_t count)> extremes;
  // If this is set, no run crosses the end of a row of the tensor.
  bool keeps_rows = false;
  int64_t outputs_per_tile = 1 << 18;
};

OutputReference pointwise(const TensorSpec& spec, const Encoding& encoding, PointwiseRules rules);

// Cuts every matrix of an output into tiles of at most this height and width.
void cut_into_tiles(OutputReference& reference, int64_t height, int64_t width);

// Returns a reference for which an output is right if it is right for any of the alternatives, element by
// element. It is for a kernel that may mix the alternatives within one call, unlike the ways of a Reference.
// The exact values and the tiles are those of the first, and the sharp tests get the replays of each.
OutputReference any_of(std::vector<OutputReference> alternatives);

}  // namespace fpconform
