#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>

#include "framework/execution/executor.h"

namespace fpconform {

// Lets several threads stage and inspect launches at the same time, each in a slot of the executor's memory
// that is its own. The backend still gets one launch at a time, and sees nothing of the threads.
class SharedExecutor {
 public:
  // The executor must be open, and allow any thread.
  SharedExecutor(Executor& executor, int64_t slots) : executor_(executor), slots_(slots) {}

  // Returns an executor for one job, which may neither be opened nor closed. Jobs that run at the same time
  // need different slots, and none may need more memory than the first. Once a launch has failed, those of
  // jobs with higher numbers are cancelled, so that a kernel that hangs is not waited for by each thread.
  std::unique_ptr<Executor> for_job(int64_t job, int64_t slot);

 private:
  class Slot;

  Executor& executor_;
  int64_t slots_;
  std::once_flag has_memory_;
  std::span<std::byte> memory_;
  std::mutex launching_;
  int64_t first_failed_job_ = std::numeric_limits<int64_t>::max();
};

}  // namespace fpconform
