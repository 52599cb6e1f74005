#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>

namespace fpconform {

// Lines on their way from the thread that blocks on a pipe to the thread that must not.
class Mailbox {
 public:
  void put(std::string line) {
    const std::scoped_lock lock(mutex_);
    lines_.push_back(std::move(line));
    arrived_.notify_one();
  }

  std::string take() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return !lines_.empty(); });
    std::string line = std::move(lines_.front());
    lines_.pop_front();
    return line;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::string> lines_;
};

}  // namespace fpconform
