#pragma once

// The search through the table of causes for those that fit the outputs of one slice.

#include "diagnosis/causes/failure.h"

namespace fpconform {

struct Search {
  std::vector<CauseId> among;  // Only these causes are tried, unless it is empty.
  // It is false where advice, which has passed the sharp tests, decides among the causes that go by size.
  bool tries_sizes = true;
  // Outputs that are all NaN fit any mistake that brings a NaN. They count only for a cause that other
  // outputs have shown.
  bool nans_are_evidence = false;
  // It is false once the kernel has shown that its failure is not one of range.
  bool tries_range = true;

  bool admits(CauseId cause) const {
    return (among.empty() || contains(among, cause)) && (tries_range || !cause.has(kOfRange));
  }
};

// Returns the causes of the first step that finds any. The steps are: the symptoms, a known mistake in all
// outputs, one in the zone of the wrong outputs, a specific fit, a cause in the worst subproblem, and at
// last the flexible fits together with the last resorts.
Explanations causes_of(Failure& failure, const Search& search = {});

// Returns true if one of the causes that the search names fits.
bool confirms(Failure& failure, const Search& search);

}  // namespace fpconform
