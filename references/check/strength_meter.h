#pragma once

#include <cstdint>

#include "framework/verdict.h"

namespace fpconform {

// Works out how much a verdict proves, from the expectations alone.
class StrengthMeter {
 public:
  explicit StrengthMeter(const Encoding& encoding) : encoding_(encoding) {}

  const Strength& strength() const { return strength_; }

  // Counts so many outputs that share one expectation.
  void add(const Expectation& expected, int64_t outputs = 1);
  void add(const Strength& other) { strength_.add(other); }

  // Counts right outputs that say nothing about the kernel.
  void leave_out(Unjudged why, int64_t outputs = 1) {
    strength_.unjudged += outputs;
    strength_.padding += why == Unjudged::as_padding ? outputs : 0;
  }

 private:
  void measure_caught_error(const Expectation& expected);

  Encoding encoding_;
  Strength strength_;
};

}  // namespace fpconform
