#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "framework/interruption.h"
#include "framework/problem.h"
#include "references/check/options.h"
#include "references/check/strength_meter.h"

namespace fpconform {

// Compares elements of one output tensor with their expectations, and keeps the books for its verdict: the
// wrong ones with their symptoms and examples, and the strength of the right ones.
class OutputCheck {
 public:
  OutputCheck(const Output& output, const Encoding& encoding, const CheckOptions& options = {})
      : output_(output),
        encoding_(encoding),
        options_(options),
        largest_(max_value(*encoding.format)),
        meter_(encoding) {}

  void add(int64_t index, const Expectation& expected) {
    const bool is_right = is_in(expected.set, index);
    if (is_right && expected.unjudged != Unjudged::never && says_nothing(index, expected)) {
      meter_.leave_out(expected.unjudged);
    } else {
      meter_.add(expected);
    }
    if (++seen_ % 64 == 0) InterruptionCheck::run();
    if (!is_right) reject(index, expected);
  }

  // Takes two or more outputs whose exact values lie from one expectation's to the other's. Returns true, and
  // counts them, if they have one set and all hold the same right code.
  bool passes_as_one(int64_t first, int64_t count, const Expectation& least, const Expectation& most);
  // Takes outputs that have the expectations of an earlier run. Returns true, and counts them with that run's
  // strength, if nothing was wrong so far and they hold its codes.
  bool passes_as_copy(int64_t first, int64_t first_of_earlier, int64_t count, const Strength& strength);

  // Gives each of `count` parts of the output a check of its own on some core. The result is that of checking
  // the parts in order.
  void in_parallel_parts(int64_t count,
                         const std::function<void(int64_t part, OutputCheck& check)>& check_part);

  // Says that the outputs since the last call lie in this matrix, so that a weak matrix is not hidden by the
  // others. Matrices come in order.
  void end_tile(int64_t matrix);

  const Strength& strength() const { return meter_.strength(); }
  bool has_failed() const { return verdict_.wrong > 0; }
  // Returns true once further outputs cannot change what the caller wants to know.
  bool is_settled() const { return has_failed() && options_.stops_at_first_wrong; }
  // `matrix_noun` is what the matrices of the output are called.
  Verdict finish(std::string_view matrix_noun = "batch item");

 private:
  friend class RunCheck;

  // A finding counts the wrong outputs that have one combination of symptoms.
  struct Finding {
    Symptoms symptoms;
    int64_t count = 0;
    bool wants_example = true;
  };

  bool is_in(const Acceptance& set, int64_t index) const {
    return output_.is_in(set, index) || (options_.ignored != nullptr && (*options_.ignored)[index]);
  }
  bool has_same_codes(int64_t first, int64_t other_first, int64_t count) const;
  bool says_nothing(int64_t index, const Expectation& expected) const;
  void add_to_matrix(int64_t index, const Strength& counts);
  Symptoms symptoms(Code got, double value, const Expectation& expected) const;
  void measure(double got, const Expectation& expected);
  void reject(int64_t index, const Expectation& expected);
  Finding& finding_of(Symptoms symptoms);
  Marks& marks();
  void flush_marks();
  void join(OutputCheck& part);

  const Output& output_;
  Encoding encoding_;
  CheckOptions options_;
  double largest_;
  StrengthMeter meter_;
  std::vector<std::pair<int64_t, Strength>> matrices_;
  Strength in_all_matrices_;
  Verdict verdict_;
  std::vector<Finding> findings_;
  uint64_t seen_ = 0;
  OutputCheck* whole_ = this;  // The whole holds the marks of all its parts.
  std::once_flag has_marks_;
  WrongOutputs wrong_;
  // Marks are gathered here a word at a time, since threads share the whole's.
  int64_t pending_word_ = 0;
  uint64_t pending_marks_ = 0;
};

}  // namespace fpconform
