#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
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

  std::optional<std::string> take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, patience, [&] { return !lines_.empty(); })) return std::nullopt;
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
