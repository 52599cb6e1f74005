#pragma once

// The steps of one run of a reference on ReplayedNumbers. Each computes the exact value and one round of
// replays, with the errors that StepErrors and SumArithmetic give it.

#include <map>
#include <span>
#include <vector>

#include "references/replay/number.h"
#include "references/replay/step_errors.h"

namespace fpconform {

using PlainFunction = double (*)(double, double);

// A tag tells a step from the others that have the same operands.
enum class NumberTag : uint8_t { sum, product, quotient, dot, choice, first_function };

// Throws UsageError if a rounding to the format is too coarse for a kernel to leave it out.
void check_optional_rounding(const Format& format);

// Every member throws UsageError for a number that another run has made.
class NumberSteps {
 public:
  NumberSteps(const Declaration& declaration, int first_replay);

  // Returns a + sign * b.
  ReplayedNumber add(const ReplayedNumber& a, const ReplayedNumber& b, double sign);
  ReplayedNumber multiply(const ReplayedNumber& a, const ReplayedNumber& b);
  ReplayedNumber divide(const ReplayedNumber& a, const ReplayedNumber& b);
  // With StepKind::copy the function is exact, as a change of sign is. `tag` tells it from other functions.
  ReplayedNumber apply(PlainFunction function, StepKind kind, uint32_t tag, const ReplayedNumber& a,
                       const ReplayedNumber& b);
  ReplayedNumber may_round(const ReplayedNumber& a, const Format& format);
  // The product runs on the unit for operands of these formats, and may round to those that have 16 bits.
  ReplayedNumber dot(std::span<const ReplayedNumber> a, const Format& format_a,
                     std::span<const ReplayedNumber> b, const Format& format_b);

  // Returns the number's replays with all of their errors.
  Replays replays_of(const ReplayedNumber& number);
  // Returns them as they are before a kernel rounds the number to an output of this format.
  Replays replays_before(const Format& output, ReplayedNumber number);
  // Returns a new number with an id and a step, whose values are still to be set.
  ReplayedNumber result_of(NumberTag tag, const ReplayedNumber& a, const ReplayedNumber& b,
                           uint32_t function = 0);

  int first_replay() const { return first_replay_; }
  // Returns true if any step so far had a rounding error to make.
  bool can_err() const { return can_err_; }
  // Returns true if the reference's own 0/0 or infinity minus infinity made a NaN, and no input had one.
  bool makes_own_nan() const { return has_made_nan_ && !has_read_nan_; }
  // Returns true if a function such as exp has given a result that is too small even for float64.
  bool has_underflowed() const { return has_underflowed_; }
  bool has_used_unit() const { return has_used_unit_; }

 private:
  // A number is often read many times, as a row of activations is, and its errors take long to make.
  struct Remembered {
    uint64_t id = 0;
    Replays replays{};
  };
  struct Operand {
    std::vector<double> exact;
    std::vector<double> replays;  // It holds one replay after the other.
    bool is_whole = true;
  };

  void check(const ReplayedNumber& number);
  void note_result(const ReplayedNumber& result, const ReplayedNumber& a, const ReplayedNumber& b);
  bool must_close(const ReplayedNumber& term) const;
  ReplayedNumber add_terms(const ReplayedNumber& a, const ReplayedNumber& b, double sign);
  ReplayedNumber closed(const ReplayedNumber& number);
  Replays with_errors(const ReplayedNumber& number);
  void round(Replays& replays, StepKind kind, const Format& format, uint32_t step,
             const SumLoss& loss = {}) const;
  void add_spread(ReplayedNumber& sum, double norm, double spread) const;
  void add_cancelled_drift(ReplayedNumber& sum, double peak, double drift) const;
  const SumLoss& loss_of_sum(int64_t terms);
  Operand operand_of(std::span<const ReplayedNumber> numbers, const Format& format, uint32_t step);
  SumLoss loss_of_dot(const Operand& a, const Format& format_a, const Operand& b, const Format& format_b);

  const Declaration& declaration_;
  const Format* intermediate_;
  int first_replay_;
  std::vector<StepErrors> errors_;
  uint64_t first_id_;
  uint64_t last_id_;
  std::vector<Remembered> remembered_;
  std::map<int64_t, SumLoss> losses_;
  std::map<std::pair<const Format*, const Format*>, SumArithmetic> units_;
  bool can_err_ = false;
  bool has_made_nan_ = false;
  bool has_read_nan_ = false;
  bool has_underflowed_ = false;
  bool has_used_unit_ = false;
};

}  // namespace fpconform
