#pragma once

// Finds the presets and the keys of a declaration under which failed outputs would be right.

#include "diagnosis/plausibility.h"

namespace fpconform {

inline constexpr std::string_view kSearchForAdvice = "the search for advice";
// The search for advice leaves the rest of a failure's budget to the steps after it.
inline constexpr double kShareOfAdvice = 0.7;

// A setting under which the outputs pass.
struct Advice {
  KeyValue setting;
  double looseness;  // It is the binary logarithm of the relative error that would be caught.
  std::optional<double> sharp_share;  // The errors take this much of the sharp tests' limits, if those ran.
  bool is_weak;
  bool is_plausible = false;  // Some failure has errors like those of the setting, and no weak verdict.

  // Returns true if the declaration is probably still too tight, and other data would fail it.
  bool passes_barely() const;
};

// The plausible advice for one finding, and what it says about the cause.
struct Advisory {
  Declaration declared;
  std::vector<Advice> advice;   // It is ranked, with the tightest first.
  Explanations causes;          // These rest on the errors' size alone, and explain the best advice.
  bool decides_sizes = false;   // The advice has passed the sharp tests, which a last resort does not ask.
  bool excuses_errors = false;  // One of its causes fits so well that no known mistake need be tried.

  // Returns true if its causes say more than the assessment, which has none or an unsupported one by size.
  bool corrects(const Assessment& assessment) const;
  // Returns the few settings that a reader needs. For a known mistake, more room for rounding is no advice.
  Properties most_useful(const Assessment& assessment) const;
};

// Returns the settings that suit the operands and the device, the most likely first.
Properties declarations_to_try(const Slice& slice, const Declaration& declared, std::string_view target);

// Returns the candidates under which the outputs pass, in their order. No more are judged once the budget has
// run out, or once `enough` different declarations have passed.
std::vector<Advice> declarations_that_pass(const Properties& candidates, const Slice& slice,
                                           const Declaration& declared, Budget& budget,
                                           int enough = INT32_MAX);

Properties settings_of(const std::vector<Advice>& advice);

// Seeks advice for a failure that stands alone. No other can veto a setting, so it stops at the first few.
Advisory advisory_for(Examination& failure, std::string_view target);

// Seeks the advice on which several failures of one kernel agree.
class Poll {
 public:
  explicit Poll(std::string target) : target_(std::move(target)) {}

  // Keeps the settings under which this failure passes too. Returns false if the budget did not reach to
  // tell.
  bool add(Examination& failure);
  bool is_lost() const { return voters_ > 0 && agreed_.empty(); }
  Advisory outcome() const;

 private:
  std::string target_;
  int voters_ = 0;
  Declaration declared_;        // It is that of the first failure.
  std::vector<Advice> agreed_;  // Each has its mean looseness and share.
};

}  // namespace fpconform
