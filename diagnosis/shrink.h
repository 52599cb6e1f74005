#pragma once

#include <functional>

#include "diagnosis/budget.h"
#include "diagnosis/parts.h"

namespace fpconform {

// Cuts the problem down, within the limits, for as long as it still fails and the budget lasts. Its focus, if
// it has one, stays in it.
Part shrink(Part part, const ShapeLimits& limits, Budget& budget,
            const std::function<bool(const Part&)>& still_fails);

// How one output is wrong. Where no explanation can be tried on a smaller problem, this tells its fault from
// another one of the same kernel.
struct OutputError {
  double got;
  double exact;  // NaN if the reference does not give it

  // True if both are the same value, or are off by about the same amount or by the same share.
  bool is_like(const OutputError& other) const;
};

// Nothing if that output is right.
std::optional<OutputError> error_at(const OutputPlace& place, const Problem& problem, const Outputs& outputs,
                                    const Declaration& declaration);

// Of sums along K, the K positions at which both operands have an element that is not zero.
int64_t live_terms(const Problem& problem);

}  // namespace fpconform
