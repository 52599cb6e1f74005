#pragma once

// Presets and keys of a declaration under which failed outputs would be right.

#include "diagnosis/plausibility.h"

namespace fpconform {

inline constexpr std::string_view kSearchForAdvice = "the search for advice";

// A setting under which the outputs pass.
struct Advice {
  KeyValue setting;
  double looseness;  // the binary logarithm of the relative error that its verdict would catch
  std::optional<double> sharp_share;  // nothing if no sharp test ran
  bool is_weak;

  // True if the declaration is probably still too tight, and other data would fail it.
  bool passes_barely() const;
};

// What fits the operands and the device, the most likely first.
Properties declarations_to_try(const Problem& problem, const Outputs& outputs, const Declaration& declared,
                               std::string_view target);

// Those under which the outputs pass, in the same order. No more are judged once the budget has run out, or
// once `enough` different declarations have passed.
std::vector<Advice> declarations_that_pass(const Properties& candidates, const Problem& problem,
                                           Outputs& outputs, const Declaration& declared, Budget& budget,
                                           int enough = INT32_MAX);

// The tightest first, and those that pass only barely last.
void rank_advice(std::vector<Advice>& advice);

Properties settings_of(const std::vector<Advice>& advice);

// The few that a reader needs, ranked: none that is much looser than the best, and one value of each key but
// several accumulators and presets. Where `cause` is a known mistake, more room for rounding is no advice.
Properties most_telling(std::vector<Advice> advice, const Cause& cause, const Declaration& declared);

// The advice on which several failures of one kernel agree.
class Poll {
 public:
  explicit Poll(std::string target) : target_(std::move(target)) {}

  // Keeps the settings under which these outputs pass too. False if the budget did not reach to tell.
  bool add(const Problem& problem, Outputs& outputs, const Declaration& declared, Budget& budget);
  bool is_lost() const { return cases_ > 0 && agreed_.empty(); }
  Properties advice(const Cause& cause) const;

 private:
  std::string target_;
  int cases_ = 0;
  Declaration declared_;        // of the first failure
  std::vector<Advice> agreed_;  // each with its mean looseness and share
  // Those under which some failure has a verdict that is not weak, and errors that look like theirs.
  Properties telling_;
};

// What the errors are like, if the setting goes by their size alone.
std::optional<Cause> cause_behind(const KeyValue& setting);

}  // namespace fpconform
