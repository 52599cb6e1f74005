#pragma once

#include <functional>

#include "framework/limits.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// Cuts the problem down, within the limits, for as long as it still fails. It asks a bounded number of times.
Problem shrink(Problem problem, const ShapeLimits& limits,
               const std::function<bool(const Problem&)>& still_fails);

inline constexpr int64_t kSmallWindow = 16;

// Of sums along K, the few rows and columns around the first wrong output, with all of K.
Problem window_of(const Problem& problem, const Verdict& verdict, const ShapeLimits& limits,
                  int64_t side = kSmallWindow);

// Of other operations, `count` rows around the first wrong output, with all of their columns. Nothing if the
// rows depend on the others.
std::optional<Problem> rows_around(const Problem& problem, const Verdict& verdict, int64_t count);

// The elements of its inputs and outputs.
int64_t size_of(const Problem& problem);

// Of sums along K, the K positions at which both operands have an element that is not zero.
int64_t live_terms(const Problem& problem);

}  // namespace fpconform
