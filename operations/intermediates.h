#pragma once

// The values between a problem's inputs and its outputs, in each order in which a kernel may apply its
// scales. Diagnosis asks which of them left the range of f16, and coverage which of them the cases take
// there.

#include <string>
#include <vector>

#include "framework/problem.h"

namespace fpconform {

// Both lists have a magnitude for each element of `out`: the largest value on which that element depends.
struct Intermediate {
  std::string name;             // such as "q . k"
  std::vector<float> certain;   // any kernel that has this intermediate meets this size
  std::vector<float> possible;  // and one that sums in another order, or reads hidden keys, at most this
};

// Returns nothing for an operation without intermediates. One with subproblems has them in those.
std::vector<Intermediate> intermediates_of(const Problem& problem);

// Returns the largest visible logit of each query of an attention, which is minus infinity if it sees no key.
std::vector<double> largest_logits(const Problem& problem);

}  // namespace fpconform
