#pragma once

#include <mutex>
#include <string>

#include "cases/case.h"
#include "framework/execution/executor.h"

namespace fpconform {

// The machine's memory, for one large case at a time. Other cases need not wait for it.
class MemoryReservation {
 public:
  MemoryReservation(const Case& test, Executor& executor);
  MemoryReservation(const MemoryReservation&) = delete;
  MemoryReservation& operator=(const MemoryReservation&) = delete;
  ~MemoryReservation();

  // What the case needs and the machine lacks, or "".
  const std::string& shortage() const { return shortage_; }

 private:
  Executor& executor_;
  std::unique_lock<std::mutex> turn_;
  std::string shortage_;
};

}  // namespace fpconform
