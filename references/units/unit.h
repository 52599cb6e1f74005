#pragma once

// The bit-exact model of a dot-product unit, which takes its parameters from an Accumulator.
// docs/declarations.md defines a step, and docs/evidence.md says what each named unit rests on.

#include <cstdint>
#include <span>
#include <vector>

#include "framework/accumulator.h"
#include "framework/exception_flags.h"

namespace fpconform {

struct UnitOperand {
  const Format* format;
  std::span<const double> elements;
  std::span<const double> scales;  // one for each element, or none at all
  const Format* scale_format = &kE8m0;
};

// A corner is something that a step can meet, and that a design can get wrong.
enum class Corner : uint8_t {
  exact,              // A result is not zero, and no bit was lost on the way.
  inexact,            // A rounding changed the sum.
  tie,                // A sum lies halfway between two results.
  sticky,             // A sum misses a result or a tie only by bits below the guard and round bits.
  rounding_carry,     // A rounding carried into the next binade.
  cancellation,       // A sum is not zero, and less than 2^-8 of the largest term.
  full_cancellation,  // Terms that are not zero add up to zero.
  shifted_out,        // Alignment took bits from a term.
  subnormal_operand,
  subnormal_result,
  overflow,
  overflow_on_the_way,  // A product is beyond the sum's range, and the sum is within it.
  infinite_operand,
  nan_operand,
  invalid,  // An infinity met a zero or the opposite infinity.
};
template <>
inline constexpr auto kNames<Corner> = std::array{"exact",
                                                  "inexact",
                                                  "tie",
                                                  "sticky",
                                                  "rounding-carry",
                                                  "cancellation",
                                                  "full-cancellation",
                                                  "shifted-out",
                                                  "subnormal-operand",
                                                  "subnormal-result",
                                                  "overflow",
                                                  "overflow-on-the-way",
                                                  "infinite-operand",
                                                  "nan-operand",
                                                  "invalid"};

// Holds what the steps of one or more chains have met.
struct UnitEvents {
  uint32_t corners = 0;
  // These have tininess decided after rounding. A signalling NaN is not told from a quiet one.
  Flags flags_after_rounding = 0;
  bool underflows_before_rounding = false;

  void add(Corner corner) { corners |= 1U << static_cast<int>(corner); }
  bool has(Corner corner) const { return ((corners >> static_cast<int>(corner)) & 1) != 0; }
  // Returns the flags that the unit raises. `any` stands for tininess after rounding.
  Flags flags(const Accumulator& unit, Tininess tininess) const;
};

// Returns c plus the inner product, as a chain of the unit's steps gives it. Both c and the result are codes
// of the unit's format. What the steps meet is added to `events`, if that is not null. A unit without a model
// takes fused steps by its parameters.
Code run_unit(const Accumulator& unit, const UnitOperand& a, const UnitOperand& b, Code c,
              UnitEvents* events = nullptr);

// Returns false for a unit that has not been measured, and for one whose parameters only give its bound, if
// they have been changed.
bool has_model(const Accumulator& unit);
// Returns the known accumulators that model one piece of hardware or one instruction set.
std::vector<Accumulator> modelled_units();

// Returns the promotion interval, or 0 if it lies within the unit's own step.
int64_t interval_outside_unit(const Accumulator& unit);
// Returns the count of products that the unit takes at once from operands of these formats.
int products_of_step(const Accumulator& unit, const Format& a, const Format& b);
// Returns true if lanes::run_narrow_chain gives the unit's bits for finite operands of these formats.
bool runs_in_lanes(const Accumulator& unit, const Format& a, const Format& b);

}  // namespace fpconform
