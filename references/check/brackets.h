#pragma once

#include "framework/format.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {

// Brackets are what a reference can say cheaply about a run of neighbouring outputs. The right codes of each
// are those of a real interval, and each end of that interval lies between an inner and an outer limit. The
// inner limits may cross. An `exact` of NaN says that nothing is known of that output.
struct Brackets {
  Run<double> exact;
  Run<double> error_bound;  // `exact` is no further than this from the true value.
  Run<double> outer_low;
  Run<double> inner_low;
  Run<double> inner_high;
  Run<double> outer_high;
  // If this is set, NaN and both infinities are right too, in every output of the run. The format must have
  // them.
  bool may_overflow = false;

  // Brackets an interval around `value` whose radius is between `least_error` and `most_error`.
  void set(int64_t i, double value, double value_error, double least_error, double most_error) {
    exact[i] = value;
    error_bound[i] = value_error;
    outer_low[i] = value - (most_error + value_error);
    inner_low[i] = value - (least_error - value_error);
    inner_high[i] = value + (least_error - value_error);
    outer_high[i] = value + (most_error + value_error);
  }

  void copy(int64_t i, const Brackets& other, int64_t from) {
    for (const auto each : {&Brackets::exact, &Brackets::error_bound, &Brackets::outer_low,
                            &Brackets::inner_low, &Brackets::inner_high, &Brackets::outer_high})
      (this->*each)[i] = (other.*each)[from];
    if (other.may_overflow) exact[i] = kNan;
  }

  // Takes in what the other brackets accept, as Expectation::or_else does for sets.
  void widen(const Brackets& other, int64_t count);
};

}  // namespace fpconform
