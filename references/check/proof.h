#pragma once

// The loop over the elements of one output. It holds each to the set that the reference has proven right.

#include "references/check/options.h"
#include "references/check/reference.h"

namespace fpconform {

class SharpTests;

// Checks every element, on all cores and in memory that does not grow with the output. Examples come in the
// order of the tiles, and lack their inputs. If `sharp` is given, it gets the estimates of each tile.
Verdict prove(const OutputReference& reference, const Output& got, const CheckOptions& options = {},
              SharpTests* sharp = nullptr);

// Checks only a few neighbours, from `options.likely_wrong` on.
Verdict glance(const OutputReference& reference, const Output& got, const CheckOptions& options);

// Visits what the reference expects of each element, from several threads at once.
void for_each_expectation(const OutputReference& reference,
                          const std::function<void(int64_t index, const Expectation& expected)>& visit);

// Stores each element's exact value, rounded once. That is one right result.
void store_exact_values(const OutputReference& reference, Tensor& out);

}  // namespace fpconform
