#pragma once

// Follows the exact values through a run of a reference on ReplayedNumbers, formula by formula.

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "references/replay/number.h"

namespace fpconform {

// The results of one operation on one kind of operands, in all turns of its loops.
struct TracedFormula {
  std::string key;   // It is the same in every run of the reference.
  std::string text;  // "sum(x * x)"
  double largest = 0;
  double largest_exponent = 0;  // It is that of the operand, if the operation is an exponential.
  const Format* format = &kF32;
};

class NumberTrace {
 public:
  // From now on, the results of the formula with this key are infinite beyond the range of f16.
  void overflow_in_f16(std::string key) { overflowing_ = std::move(key); }

  // Returns the step that marks the elements of an input.
  static uint32_t step_of_input(std::string_view name);
  void add_input(const std::string& name);
  // `operation` is an operator's sign, or a function's name. `b` is null for a function of one operand.
  void add(std::string_view operation, const ReplayedNumber& a, const ReplayedNumber* b,
           ReplayedNumber& result);

  std::vector<TracedFormula> formulas() const;

 private:
  // A recurrence has a new step in each turn, so formulas are told apart by only two levels of operations.
  struct Origin {
    std::string operation;
    std::string text;
    uint64_t inputs = 0;  // It has a bit for each input that the formula depends on.
    std::optional<TracedFormula> formula;
    std::string last_operation;  // It is that of the second operand, and so of a sum's terms.
  };

  Origin origin_of(const ReplayedNumber& number) const;
  size_t place_of(std::string_view operation, const ReplayedNumber& a, const ReplayedNumber* b);

  std::string overflowing_;
  std::vector<Origin> origins_;
  std::map<std::string, size_t> place_of_key_;
  std::unordered_map<uint64_t, size_t> place_of_step_;
  int inputs_ = 0;
};

}  // namespace fpconform
