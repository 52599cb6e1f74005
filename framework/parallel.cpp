#include "framework/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "framework/float_environment.h"
#include "framework/interruption.h"
#include "framework/platform/process.h"

namespace fpconform {
namespace {

struct Loop {
  int64_t count;
  const std::function<void(int64_t, int64_t)>& work;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr first_error;
  // The pool's mutex guards these.
  int64_t helpers_joined = 0;
  int64_t helpers_working = 0;

  void take_turns(int64_t thread) noexcept {
    try {
      for (int64_t index = next++; index < count && !has_failed; index = next++) {
        InterruptionCheck::run();
        work(index, thread);
      }
    } catch (...) {
      if (!has_failed.exchange(true)) first_error = std::current_exception();
    }
  }
};

class Pool {
 public:
  // A forked process has none of the threads, so it gets a pool of its own. None is destroyed, since its
  // threads wait on it until the process ends.
  static Pool& of_this_process() {
    static std::atomic<Pool*> current = new Pool;
    Pool* pool = current;
    if (pool->process_ == platform::process_id()) return *pool;
    auto fresh = std::make_unique<Pool>();
    return current.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  // The caller waits only for helpers that have joined in.
  void run(Loop& loop, int64_t helpers) {
    std::unique_lock lock(mutex_);
    for (; idle_ < std::ssize(vacancies_) + helpers; ++idle_) std::thread([this] { serve(); }).detach();
    vacancies_.insert(vacancies_.end(), static_cast<size_t>(helpers), &loop);
    lock.unlock();
    for (int64_t i = 0; i < helpers; ++i) has_vacancy_.notify_one();
    loop.take_turns(0);
    lock.lock();
    std::erase(vacancies_, &loop);
    helper_left_.wait(lock, [&] { return loop.helpers_working == 0; });
  }

 private:
  [[noreturn]] void serve() {
    const DefaultFloatEnvironment environment;
    std::unique_lock lock(mutex_);
    for (;;) {
      has_vacancy_.wait(lock, [&] { return !vacancies_.empty(); });
      Loop& loop = *vacancies_.front();
      vacancies_.pop_front();
      --idle_;
      ++loop.helpers_working;
      const int64_t thread = ++loop.helpers_joined;
      lock.unlock();
      loop.take_turns(thread);
      lock.lock();
      ++idle_;
      --loop.helpers_working;
      helper_left_.notify_all();
    }
  }

  const int64_t process_ = platform::process_id();
  std::mutex mutex_;
  std::condition_variable has_vacancy_;
  std::condition_variable helper_left_;
  std::deque<Loop*> vacancies_;  // a loop, once for each helper that it still wants
  int64_t idle_ = 0;
};

}  // namespace

int64_t thread_count() {
  static const int64_t count = std::clamp(std::thread::hardware_concurrency(), 1U, 32U);
  return count;
}

void in_parallel(int64_t count, int64_t threads, const std::function<void(int64_t, int64_t)>& work) {
  Loop loop{count, work};
  if (const int64_t helpers = std::min(count, threads) - 1; helpers > 0) {
    Pool::of_this_process().run(loop, helpers);
  } else {
    loop.take_turns(0);
  }
  if (loop.first_error) std::rethrow_exception(loop.first_error);
}

void in_parallel(int64_t count, const std::function<void(int64_t)>& work) {
  in_parallel(count, thread_count(), [&](int64_t index, int64_t) { work(index); });
}

}  // namespace fpconform
