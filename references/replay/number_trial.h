#pragma once

// Holds a kernel's outputs to a reference that computes on ReplayedNumbers, under one declaration.

#include <functional>

#include "references/replay/number_choices.h"
#include "references/replay/number_trace.h"
#include "references/replay/replayed_call.h"

namespace fpconform {

// One run of the reference, which computes with the steps and the choices, and then hands over its outputs.
class NumberRun {
 public:
  struct Values {
    std::vector<double> exact;
    std::vector<double> replays;  // It holds one replay after the other.
    bool is_smooth = false;
    bool varies = false;
  };

  NumberRun(const Outputs& got, const Declaration& declaration, int first_replay, std::optional<int> turn)
      : got_(got), steps_(declaration, first_replay), choices_(steps_, turn) {}
  NumberRun(const NumberRun&) = delete;
  NumberRun& operator=(const NumberRun&) = delete;

  NumberSteps& steps() { return steps_; }
  NumberChoices& choices() { return choices_; }

  // The trace may be null, and outlives the run otherwise.
  void follow_with(NumberTrace* trace) { trace_ = trace; }
  // Every result of an operation goes through here. One with many terms counts as that much work.
  ReplayedNumber noted(ReplayedNumber result, std::string_view operation, const ReplayedNumber& a,
                       const ReplayedNumber* b = nullptr, int64_t work = 1) {
    work_ += work;
    if (trace_ != nullptr) trace_->add(operation, a, b, result);
    return result;
  }
  int64_t work() const { return work_; }

  // Takes the next output. Throws UsageError if the kernel has no such output, or one of another size.
  void add_output(std::span<const ReplayedNumber> numbers);
  // Throws UsageError if one is missing.
  const std::vector<Values>& outputs() const;

 private:
  const Outputs& got_;
  NumberSteps steps_;
  NumberChoices choices_;
  std::vector<Values> outputs_;
  NumberTrace* trace_ = nullptr;
  int64_t work_ = 0;
};

using NumberReference = std::function<void(NumberRun&)>;

class NumberTrial {
 public:
  // Whether the reference also runs with other choices, if the outputs fail without them.
  enum class Turns : uint8_t { taken, left_out };

  // Runs the reference until the verdict is settled. `first_run` spares it the first round, if the caller has
  // run that already under the same declaration. Throws UsageError for a failure that may be the reference's
  // own.
  NumberTrial(Outputs got, const NumberReference& reference, const Declaration& declaration, Turns turns,
              NumberRun* first_run = nullptr);

  ReplayedCall& call() { return call_; }
  // Returns true if errors could have sent the reference another way.
  bool has_open_choices() const { return has_open_choices_; }
  bool has_used_unit() const { return has_used_unit_; }

 private:
  using Round = std::vector<NumberRun::Values>;

  void add_exact(const Round& round, bool nan_may_be_zero);
  void add_replays(const Round& round);
  void add_alternative(const Round& round, Round other);
  void take_turns(const Round& round, const NumberReference& reference, const Declaration& declaration);

  ReplayedCall call_;
  std::vector<std::vector<double>> exact_;
  int next_turn_ = 0;
  bool has_open_choices_ = false;
  bool has_used_unit_ = false;
};

}  // namespace fpconform
