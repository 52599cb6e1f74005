#pragma once

#include "references/check/output_check.h"
#include "references/check/reference.h"

namespace fpconform {

// Checks neighbouring outputs in vectors, from their brackets. It settles an output where the verdict and its
// strength are the same for every interval that fits the brackets. For each of the others it asks the
// reference for the very set, and hands that to the OutputCheck.
class RunCheck {
 public:
  // If this returns false, brackets are not asked for. Integers must not be bracketed beyond their largest
  // magnitude.
  static bool can_settle(const OutputCheck& check);

  RunCheck(OutputCheck& check, ZeroSign zero_sign) : check_(check), zero_sign_(zero_sign) {}

  // Holds `width` outputs, from `index` on, to row i of the expectations.
  void check_row(Expectations& expected, int64_t i, int64_t index, int64_t width) {
    check_columns({expected, i, index}, 0, width);
  }

 private:
  struct Row {
    Expectations& expected;
    int64_t i;
    int64_t index;
  };

  void check_columns(const Row& row, int64_t first, int64_t count);
  void check_run(const Row& row, int64_t first, int64_t count);
  // Classifies the outputs from `begin` up to `end` of the run that starts at `index`.
  void classify(int64_t index, int64_t begin, int64_t end);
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
