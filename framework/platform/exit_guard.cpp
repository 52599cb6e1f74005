#include "framework/platform/exit_guard.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace fpconform::platform {
namespace {

std::atomic<int> guards = 0;
// A process that a kernel forks may end as it likes.
std::atomic<pid_t> guarded_process = 0;

bool is_guarded() { return guards > 0 && guarded_process == getpid(); }

void refuse_exit() {
  if (is_guarded()) exit_now(EXIT_FAILURE);
}

}  // namespace

ExitGuard::ExitGuard() {
  [[maybe_unused]] static const bool is_installed =
      std::atexit(refuse_exit) == 0 && std::at_quick_exit(refuse_exit) == 0;
  guarded_process = getpid();
  ++guards;
}

ExitGuard::~ExitGuard() { --guards; }

void exit_now(int status) {
  if (is_guarded()) {
    constexpr std::string_view kMessage =
        "fpconform: FAILED: the kernel ended the process before the run had a verdict\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    status = EXIT_FAILURE;
  }
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace fpconform::platform
