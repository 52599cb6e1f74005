#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "framework/execution/executor.h"
#include "framework/execution/staging.h"
#include "framework/problem.h"
#include "framework/result.h"

namespace fpconform {

// One problem on one kernel. Unless the reply is ok, there is only the verdict on the launches before the
// one that gave no outputs.
struct Trial {
  Reply reply;
  Outputs outputs;  // from the first launch with a wrong value, or else from the first
  Verdict verdict;
  Declaration declaration;             // by which it was judged: the given one, with the kernel's own keys
  bool varies = false;                 // between launches
  bool varies_on_same_memory = false;  // even between those with the same filler
  Launches launches;
};

// More launches than a case asks for.
struct Soak {
  int64_t repeat = 1;                     // times as many
  std::chrono::duration<double> time{0};  // and then more, until this has passed
  const std::atomic<bool>* cancelled = nullptr;
};

// Launches alternate between the two fillers, from `first_filler` on.
Trial try_problem(Executor& executor, const Problem& problem, const Declaration& declaration,
                  int launch_count, int64_t variant, const Soak& soak = {},
                  Filler first_filler = Filler::nan);

}  // namespace fpconform
