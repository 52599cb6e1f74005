#pragma once

// Connects the C functions of fpconform/real_steps.h to the run of a reference.

#include "references/replay/number_trial.h"

namespace fpconform {

// While this lives, those functions work on that run in this thread.
class CurrentRun {
 public:
  explicit CurrentRun(NumberRun& run);
  ~CurrentRun();
  CurrentRun(const CurrentRun&) = delete;
  CurrentRun& operator=(const CurrentRun&) = delete;

 private:
  NumberRun* previous_;
};

}  // namespace fpconform
