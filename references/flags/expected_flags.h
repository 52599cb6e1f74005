#pragma once

// The exception flags that IEEE 754 gives one result. docs/testbenches.md says what is left open, and why.

#include <functional>
#include <string>

#include "framework/exception_flags.h"
#include "framework/format.h"

namespace fpconform {

inline constexpr Flags kAllFlags = kInexact | kUnderflow | kOverflow | kDivideByZero | kInvalid;

// Returns "overflow+inexact", or "none".
std::string flags_text(Flags flags);

struct ExpectedFlags {
  Flags due = 0;
  Flags open = 0;  // No standard settles these flags, so either value of each is right.

  static constexpr ExpectedFlags anything(Flags usual = 0) { return {usual, kAllFlags}; }

  constexpr Flags wrong_in(Flags got) const { return static_cast<Flags>((got ^ due) & ~open); }
  constexpr Flags demanded() const { return static_cast<Flags>(due & ~open); }

  // Returns the flags of two steps that are both taken.
  constexpr ExpectedFlags operator|(const ExpectedFlags& other) const {
    return {static_cast<Flags>(due | other.due),
            static_cast<Flags>((open | other.open) & ~(demanded() | other.demanded()))};
  }
  // Returns the flags of a result for which a kernel may also go another way.
  constexpr ExpectedFlags or_else(const ExpectedFlags& other) const {
    return {due, static_cast<Flags>(open | other.open | (due ^ other.due))};
  }

  bool operator==(const ExpectedFlags&) const = default;
};

// Returns what reading an operand raises, which is `invalid` for a signalling NaN.
ExpectedFlags operand_flags(const Format& format, Code code);

// Returns what rounding any float64 once raises. Tininess::any counts as after rounding.
ExpectedFlags rounding_flags(double value, const Encoding& encoding, Tininess tininess);

// Gives the flags of the element of `out` with this index. Several threads call it at once.
using FlagRule = std::function<ExpectedFlags(int64_t index)>;

// What a reference says about the flags of one problem, which must outlive it.
struct FlagReference {
  std::function<FlagRule(Tininess tininess)> under;
  // If `under` is null, this says why, as in "only a bit-exact sum has flags".
  std::string why_none;
};

}  // namespace fpconform
