#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "framework/interruption.h"
#include "framework/problem.h"
#include "references/numerics/strength_meter.h"

namespace fpconform {

// Holds the elements of one output tensor to their expectations, and writes the verdict.
class OutputCheck {
 public:
  OutputCheck(const Output& output, const Encoding& encoding)
      : output_(output), encoding_(encoding), largest_(max_value(*encoding.format)), meter_(encoding) {}

  const Output& output() const { return output_; }
  const Encoding& encoding() const { return encoding_; }

  // `inputs` returns the elements on which this output depends. It is called only for an example.
  template <class Inputs>
  void operator()(int64_t index, const Expectation& expected, Inputs inputs) {
    if (Mismatch* example = add(index, expected)) example->inputs = inputs();
  }
  // The same. Returns the example that a wrong output has become, if it has.
  Mismatch* add(int64_t index, const Expectation& expected) {
    const bool is_right = output_.is_in(expected.set, index);
    if (is_right && expected.unjudged != Unjudged::never && says_nothing(index, expected)) {
      meter_.leave_out(expected.unjudged);
    } else {
      meter_.add(expected);
    }
    if (output_.expectations != nullptr) output_.expectations->push_back(expected);
    if (++seen_ % 64 == 0) InterruptionCheck::run();
    return is_right ? nullptr : reject(index, expected);
  }

  // For two or more outputs whose exact values lie from one expectation's to the other's. True if they have
  // one set and one right code, and are then counted.
  bool passes_as_one(int64_t first, int64_t count, const Expectation& least, const Expectation& most);
  StrengthMeter& meter() { return meter_; }

  // Has each part judged on some core, and gives the verdict of judging them in order. It ends early if only
  // the first wrong output is needed. `then` is called for each part in order, on this thread.
  void in_parts(int64_t count, const std::function<void(int64_t part, OutputCheck& check)>& judge,
                const std::function<void(int64_t part)>& then = {});

  // Says that the outputs since the last call lie in this matrix, so that a weak one is not hidden by the
  // others. Matrices come in order.
  void end_matrix(int64_t index);

  bool has_failed() const { return verdict_.wrong > 0; }
  bool is_settled() const { return has_failed() && output_.needs_only_first_wrong; }
  // `matrix_noun` is what the matrices of the output are called.
  Verdict finish(std::string_view matrix_noun = "batch item");

 private:
  friend class RunCheck;

  // Of one combination of symptoms.
  struct Finding {
    Symptoms symptoms;
    int64_t count = 0;
    bool wants_example = true;
  };

  bool says_nothing(int64_t index, const Expectation& expected) const;
  void add_to_matrix(int64_t index, const Strength& counts);
  Symptoms symptoms(Code got, double value, const Expectation& expected) const;
  void measure(double got, const Expectation& expected);
  Mismatch* reject(int64_t index, const Expectation& expected);
  Finding& finding_of(Symptoms symptoms);
  Marks& marks();
  void flush_marks();
  void join(OutputCheck& part);

  const Output& output_;
  Encoding encoding_;
  double largest_;
  StrengthMeter meter_;
  std::vector<std::pair<int64_t, Strength>> matrices_;
  Strength in_matrices_;  // their sum
  Verdict verdict_;
  std::vector<Finding> findings_;
  uint64_t seen_ = 0;
  OutputCheck* whole_ = this;  // it has the marks of all its parts
  std::once_flag has_marks_;
  WrongOutputs wrong_;
  // The latest marks, which go to the shared ones together.
  int64_t pending_word_ = 0;
  uint64_t pending_marks_ = 0;
};

}  // namespace fpconform
