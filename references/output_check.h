#pragma once

#include <cstdint>
#include <vector>

#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// Holds the elements of one output tensor to their expectations, and writes the verdict.
class OutputCheck {
 public:
  OutputCheck(const Output& output, const Encoding& encoding) : output_(output), encoding_(encoding) {}

  // `inputs` returns the elements on which this output depends. It is called only for an example.
  template <class Inputs>
  void operator()(int64_t index, const Expectation& expected, Inputs inputs) {
    measure(expected);
    if (output_.expectations != nullptr) output_.expectations->push_back(expected);
    if (is_written(index) && expected.set.contains(*encoding_.format, output_.tensor.code(index))) return;
    if (Mismatch* example = reject(index, expected)) example->inputs = inputs();
  }

  bool has_failed() const { return verdict_.failed(); }
  Verdict finish();

 private:
  bool is_written(int64_t index) const {
    return output_.unwritten.empty() || !output_.unwritten[static_cast<size_t>(index)];
  }
  void measure(const Expectation& expected);
  void measure_caught_error(const Expectation& expected);
  Symptoms symptoms(Code got, const Expectation& expected) const;
  void mark(int64_t index, const Expectation& expected);
  Mismatch* reject(int64_t index, const Expectation& expected);

  const Output& output_;
  Encoding encoding_;
  Verdict verdict_;
  std::vector<std::vector<bool>> wrong_along_;  // for each axis, the positions that hold a wrong output
  std::shared_ptr<WrongOutputs> marks_;
};

}  // namespace fpconform
