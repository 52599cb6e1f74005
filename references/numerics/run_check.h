#pragma once

// Judges neighbouring outputs in vectors, from what is known of their intervals. It settles an output where
// the verdict and its strength are the same for every interval that fits, and asks for the very set of the
// others.

#include <functional>

#include "references/numerics/output_check.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {

// The right codes are those of an interval, whose ends each lie between an inner and an outer limit. The
// inner ones may cross. Nothing is known of an output whose exact value is NaN.
struct Brackets {
  Run<double> exact;
  Run<double> error_bound;  // of the exact value
  Run<double> outer_low;
  Run<double> inner_low;
  Run<double> inner_high;
  Run<double> outer_high;
  // Then NaN and both infinities are right too, in every output of the run. Only for formats that have them.
  bool may_overflow = false;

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
  // Like Expectation::or_else.
  void widen(const Brackets& other, int64_t count);
};

enum class ZeroSign : uint8_t { either, of_exact };

class RunCheck {
 public:
  // Each counts the outputs from the first one that `judge` is given.
  struct Source {
    std::function<void(int64_t first, int64_t count, Brackets& brackets)> bracket;
    std::function<Expectation(int64_t at)> expect;
    std::function<std::vector<Element>(int64_t at)> describe;
  };

  // If not, it asks for the set of every output. Integers must not be bracketed beyond their largest
  // magnitude.
  static bool can_settle(const Output& output, const Encoding& encoding);

  RunCheck(OutputCheck& check, ZeroSign zero_sign) : check_(check), zero_sign_(zero_sign) {}

  // Without `source.bracket`, it asks for every set too.
  void judge(int64_t first_index, int64_t count, const Source& source);

 private:
  void classify(int64_t index, int64_t count);
  void count_strength(int64_t count);
  void reject_wrong(int64_t index, int64_t count);

  OutputCheck& check_;
  ZeroSign zero_sign_;
  // The first runs are short, since each of their outputs may be the one that catches the least error.
  int64_t length_ = 8;
  Brackets brackets_;
  Run<float> got_;
  Run<int32_t> states_;
};

}  // namespace fpconform
