#pragma once

// What a front end offers to a check by a user's reference. It draws the inputs, and runs the reference and
// the kernel. Which cases run, and what their failures mean, is decided for all front ends in this folder.

#include <functional>

#include "cases/varied/steering.h"
#include "framework/result.h"

namespace fpconform::varied {

struct Attempt {
  Case test;
  Result result;
  // This estimates the seconds of the verdict from the reference's steps, so that all machines run the same
  // cases. It is 0 if the reference did not run.
  double cost = 0;
  // A failure has the first of these, and one with wrong values both. They use the inputs and the outputs
  // that it had, since neither the kernel nor the user's draws are sure to repeat themselves.
  std::function<bool()> fails_again;
  std::function<Result()> explained;

  bool was_taken() const { return result.status != Status::unsupported; }
  bool has_failed() const { return result.status == Status::fail; }
};

// Returns a failure that is about no single output.
Result failure_of(Symptom symptom, std::string reason);

class Bench {
 public:
  virtual ~Bench() = default;

  // They have passed their own check.
  virtual const Parameters& parameters() const = 0;
  // The reference takes the example's sizes with these options.
  virtual const Example& example(const Properties& options) = 0;
  // Returns nothing if the inputs cannot be made, or the reference refuses them.
  virtual std::optional<Magnitudes> magnitudes_in(const Case& test) = 0;
  // Returns false if the reference is known to read every element that could be poisoned.
  virtual bool has_unread(const Setup& setup) = 0;
  // Another `turn` gives other inputs of the same kind. Throws UsageError only for the example.
  virtual Attempt attempt(const Case& test, int turn) = 0;

  // Returns where the kernel runs, and under which declaration.
  virtual BackendInfo backend() = 0;
  // Says why nothing more can run, once the device has broken. Until then it is empty.
  virtual std::string loss() const = 0;
  // Returns how a user runs one case again.
  virtual std::string rerun_of(const std::string& id) const = 0;
};

}  // namespace fpconform::varied
