#pragma once

#include <cstdint>
#include <vector>

#include "framework/interruption.h"
#include "framework/problem.h"
#include "references/numerics/strength_meter.h"

namespace fpconform {

// For each axis of a tensor, the positions that hold a wrong output.
class WrongPlaces {
 public:
  void add(const TensorSpec& spec, int64_t index);
  std::vector<std::string> describe(const TensorSpec& spec) const;

 private:
  std::vector<std::vector<bool>> along_;
};

// Holds the elements of one output tensor to their expectations, and writes the verdict.
class OutputCheck {
 public:
  OutputCheck(const Output& output, const Encoding& encoding)
      : output_(output), encoding_(encoding), meter_(encoding) {}

  // `inputs` returns the elements on which this output depends. It is called only for an example.
  template <class Inputs>
  void operator()(int64_t index, const Expectation& expected, Inputs inputs) {
    if (Mismatch* example = add(index, expected)) example->inputs = inputs();
  }
  // The same. Returns the example that a wrong output has become, if it has.
  Mismatch* add(int64_t index, const Expectation& expected) {
    if (++seen_ % 64 == 0) InterruptionCheck::run();
    meter_.add(expected);
    if (output_.expectations != nullptr) output_.expectations->push_back(expected);
    return output_.is_in(expected.set, index) ? nullptr : reject(index, expected);
  }

  // For two or more outputs whose exact values lie from one expectation's to the other's. True if they have
  // one set and one right code, and are then counted.
  bool passes_as_one(int64_t first, int64_t count, const Expectation& least, const Expectation& most);
  // Counts outputs that were found right elsewhere.
  void add_right(const Strength& strength) { meter_.add(strength); }

  bool has_failed() const { return verdict_.failed(); }
  Verdict finish();

 private:
  Symptoms symptoms(Code got, const Expectation& expected) const;
  void mark(int64_t index, const Expectation& expected);
  Mismatch* reject(int64_t index, const Expectation& expected);

  const Output& output_;
  Encoding encoding_;
  StrengthMeter meter_;
  Verdict verdict_;
  uint64_t seen_ = 0;
  WrongPlaces wrong_places_;
  std::shared_ptr<WrongOutputs> marks_;
};

}  // namespace fpconform
