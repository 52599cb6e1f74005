#pragma once

#include <cstdint>

#include "framework/verdict.h"

namespace fpconform {

// Works out how much a verdict proves, from the expectations alone.
class StrengthMeter {
 public:
  explicit StrengthMeter(const Encoding& encoding) : encoding_(encoding) {}

  const Strength& strength() const { return strength_; }

  // For `outputs` outputs that share it.
  void add(const Expectation& expected, int64_t outputs = 1);
  void add(const Strength& other) { strength_.add(other); }

  // For right outputs that say nothing about the kernel.
  void leave_out(Unjudged why, int64_t outputs = 1) {
    strength_.unjudged += outputs;
    strength_.padding += why == Unjudged::as_padding ? outputs : 0;
  }

  // For outputs that are known not to lower the caught error. `is_zero`: their exact value rounds to zero.
  void count(bool pinned, bool accepts_zero, bool is_zero, int64_t outputs) {
    strength_.outputs += outputs;
    strength_.pinned += pinned ? outputs : 0;
    const bool wrongly_zero = accepts_zero && !pinned && !is_zero;
    strength_.nonzero += !accepts_zero || wrongly_zero ? outputs : 0;
    strength_.accept_zero += wrongly_zero ? outputs : 0;
  }

 private:
  void measure_caught_error(const Expectation& expected);

  Encoding encoding_;
  Strength strength_;
};

}  // namespace fpconform
