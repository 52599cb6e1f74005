#pragma once

// Judges the outputs of one call by a user's reference. A front end computes the reference's exact value, and
// then replays it with StepErrors for as long as this object asks. docs/any-kernel.md has the method.

#include <deque>
#include <optional>

#include "references/replay/replayed_output.h"

namespace fpconform {

class ReplayedCall {
 public:
  // `got` has no empty output, and no two of one name.
  explicit ReplayedCall(Outputs got) : got_(std::move(got)) {}
  ReplayedCall(const ReplayedCall&) = delete;
  ReplayedCall& operator=(const ReplayedCall&) = delete;

  // Every output gets its exact values, in order, before anything else.
  void add_exact(std::vector<double> exact, ReplayedTraits traits);

  // Returns true if the verdict needs another replay, whose number is `replays()`. A reference without a step
  // that can err needs none, and its verdict is proven.
  bool wants_replay();
  int replays() const { return outputs_.front().replays(); }
  // Each call takes one output of a replay, or of an alternative: see ReplayedOutput.
  void add_replay(size_t output, std::span<const double> values);
  void add_alternative(size_t output, std::span<const double> values);

  const Verdict& verdict();
  const Outputs& got() const { return got_; }
  // Returns the indices of an output's wrong elements. If none is wrong alone, they are the failing groups'.
  std::vector<int64_t> suspects(size_t output);
  std::vector<double> deviations(size_t output) const { return outputs_[output].deviations(); }

 private:
  struct Judged {
    Verdict verdict;
    std::vector<std::vector<int64_t>> suspects;
    bool is_gross = false;
  };

  Judged& judged();
  Verdict judge(size_t output, Judged& all);

  Outputs got_;
  std::deque<ReplayedOutput> outputs_;
  std::optional<Judged> judged_;
  int64_t wrong_after_first_round_ = 0;
};

}  // namespace fpconform
