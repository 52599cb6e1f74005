#pragma once

// Attention's bound as docs/bounds.md derives it, evaluated for one query at a time and term by term. It
// shares nothing with references/attention/ or with SumBound. Its inputs are finite, but for a mask's minus
// infinity, and small enough that no logit overflows.

#include <vector>

#include "tests/references/slow_support.h"

namespace fpconform::slow {

struct Bounded {
  Real exact = 0;
  Real bound = 0;     // infinite if the divisor may vanish
  Interval interval;  // of the values that may be rounded to the output
  bool may_overflow = false;
};

struct QueryBounds {
  std::vector<Bounded> out;  // empty if the query sees no key
  Bounded lse;
};

QueryBounds bounds_of_query(const Problem& problem, const Declaration& declaration, int64_t head,
                            int64_t query);

}  // namespace fpconform::slow
