#pragma once

// The errors that one replay of a user's reference makes in each of its steps. docs/any-kernel.md derives
// them.

#include <array>
#include <cstdint>
#include <span>

#include "framework/declaration.h"
#include "references/replay/sum_loss.h"

namespace fpconform {

// Says how a step can err, apart from the rounding to its format.
enum class StepKind : uint8_t {
  copy,        // A cast, or arithmetic on whole numbers, errs only if its result does not fit.
  arithmetic,  // An addition, a multiplication or a sum.
  quotient,    // A kernel may multiply by the reciprocal, so even a result that fits can err.
  root,
  function,  // A function with a relative error, such as exp.
  // A function that is commonly computed with an absolute error, such as sigmoid, log or sin.
  function_with_floor,
  // The same for tanh, expm1 and log1p, which must still keep some digits of a tiny argument.
  function_through_zero,
  operand,  // An operand of a matrix product loses digits, but a right kernel does not let it overflow.
  // A kernel may have scaled this operand before it rounded it, so it errs even if it fits the format.
  scaled_operand,
  stored,  // A kernel stored this value, and may have gone on with the one before that rounding.
};
template <>
inline constexpr auto kNames<StepKind> = std::array{"copy",
                                                    "arithmetic",
                                                    "quotient",
                                                    "root",
                                                    "function",
                                                    "function-with-floor",
                                                    "function-through-zero",
                                                    "operand",
                                                    "scaled-operand",
                                                    "stored"};

// This is the root mean square of the relative error of one rounding to nearest.
constexpr double rounding_deviation(int fraction_bits) { return 0.42 * power_of_two(-fraction_bits - 1); }

// Returns 64 random bits for a key, which are the same on every machine.
constexpr uint64_t scrambled(uint64_t key) {
  for (const uint64_t multiplier : {0x9E3779B97F4A7C15U, 0xD6E8FEB86659FD93U, 0xD6E8FEB86659FD93U}) {
    key = (key + 1) * multiplier;
    key ^= key >> 32;
  }
  return key;
}

// A step is any number that differs from one step of the reference to the next. The errors depend on it, on
// the replay's number and on the values alone.
class StepErrors {
 public:
  StepErrors(const Declaration& declaration, int replay);

  // Gives the exact results of a step their errors. `format` is the one that the reference gave them. If
  // they are sums, this adds the scatter and the drift of their loss.
  void round(std::span<double> values, StepKind kind, const Format& format, uint64_t step,
             const SumLoss& loss = {}) const;

  // Returns a number with a mean of 0 and a deviation of 1. It is never near 0, so that no error is left out
  // by luck.
  double draw(uint64_t step, uint64_t index = 0) const;
  // Returns the relative error of a term or an argument. With it, a difference errs by the size of its terms
  // even where it is exact, as it does in another formula.
  double error_of_term(uint64_t step) const;
  // Returns the absolute error of a function such as sigmoid.
  double floor_of_function(uint64_t step) const;
  // Writes a factor for each term of a sum. The exact sum of the terms times these has the loss's spread.
  void weigh_terms(std::span<double> factors, const SumLoss& loss, uint64_t step) const;

 private:
  const Format* intermediate_;
  double function_deviation_;
  double quotient_deviation_;
  double floor_;
  uint64_t seed_;
  double shift_;          // Values are rounded on a grid that is stretched by this factor.
  bool skips_roundings_;  // A kernel may make only some of the roundings, whose errors then cannot cancel.
  bool overflows_;
};

}  // namespace fpconform
