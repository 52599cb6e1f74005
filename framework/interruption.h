#pragma once

// Lets the owner of a thread stop a long verdict that runs on it.

#include <functional>
#include <utility>

namespace fpconform {

// While it lives, long loops on this thread call `check` now and then. That throws to stop them.
class InterruptionCheck {
 public:
  explicit InterruptionCheck(std::function<void()> check)
      : check_(std::move(check)), outer_(std::exchange(current(), this)) {}
  InterruptionCheck(const InterruptionCheck&) = delete;
  InterruptionCheck& operator=(const InterruptionCheck&) = delete;
  ~InterruptionCheck() { current() = outer_; }

  static void run() {
    if (const InterruptionCheck* const active = current()) active->check_();
  }

 private:
  static const InterruptionCheck*& current() {
    static thread_local const InterruptionCheck* active = nullptr;
    return active;
  }

  std::function<void()> check_;
  const InterruptionCheck* outer_;
};

}  // namespace fpconform
