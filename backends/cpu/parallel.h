#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace fpconform::cpu {

constexpr int64_t blocks_of(int64_t size, int64_t block) { return (size + block - 1) / block; }

// Calls work(first, end) on slices of 0..count. `cost` is the rough number of elements that one index
// touches: a thread is started only for a slice that repays it.
template <class Work>
void parallel_for(int64_t count, int64_t cost, Work work) {
  constexpr int64_t kLeastPerThread = 1 << 15;
  static const int64_t cores = std::max(1U, std::thread::hardware_concurrency());
  const int64_t threads = std::clamp<int64_t>(count * cost / kLeastPerThread, 1, std::min(cores, count));
  std::vector<std::future<void>> others;
  for (int64_t thread = 1; thread < threads; ++thread) {
    others.push_back(
        std::async(std::launch::async, work, count * thread / threads, count * (thread + 1) / threads));
  }
  work(0, count / threads);
  for (std::future<void>& other : others) other.get();
}

}  // namespace fpconform::cpu
