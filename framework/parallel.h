#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace fpconform {

// Each thread may be inside the BLAS, which has buffers for only so many.
inline int64_t thread_count() {
  static const int64_t count = std::clamp(std::thread::hardware_concurrency(), 1U, 32U);
  return count;
}

// Calls work(0) to work(count - 1), in no order. Each call should repay the start of a thread.
template <class Work>
void in_parallel(int64_t count, Work work) {
  std::atomic<int64_t> next = 0;
  const auto take_turns = [&] {
    for (int64_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> others;
  for (int64_t thread = 1; thread < std::min(count, thread_count()); ++thread)
    others.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (std::future<void>& other : others) other.get();
}

}  // namespace fpconform
