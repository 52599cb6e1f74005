#include "framework/platform.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace fpconform {

std::string describe_exit(int native_status) {
  if (WIFSIGNALED(native_status)) {
    const int signal = WTERMSIG(native_status);
    return fmt::format("was killed by signal {} ({})", signal, strsignal(signal));
  }
  return fmt::format("exited with status {}", WEXITSTATUS(native_status));
}

Channel take_standard_streams() {
  const Channel channel{fdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3), "r"),
                        fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w")};
  const int empty = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (channel.in == nullptr || channel.out == nullptr || empty < 0) std::_Exit(EXIT_FAILURE);
  dup2(empty, STDIN_FILENO);
  close(empty);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  // What a kernel prints just before it crashes is what its author most wants to see.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  return channel;
}

bool read_line(std::FILE* file, std::string& line) {
  line.clear();
  for (int letter = getc_unlocked(file); letter != EOF; letter = getc_unlocked(file)) {
    line.push_back(static_cast<char>(letter));
    if (letter == '\n') return true;
  }
  return false;
}

void end_process_group() {
  if (getpgrp() == getpid()) kill(0, SIGKILL);
  std::_Exit(EXIT_FAILURE);
}

void ignore_broken_pipes() { std::signal(SIGPIPE, SIG_IGN); }

bool is_terminal(std::FILE* file) { return isatty(fileno(file)) != 0; }

bool sync_to_disk(std::FILE* file) { return std::fflush(file) == 0 && fsync(fileno(file)) == 0; }

// Some cluster file systems have no locks, and must still take a journal.
bool try_lock(std::FILE* file) { return flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void drop_shared_pages(void* address, size_t bytes) { madvise(address, bytes, MADV_REMOVE); }

void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

std::pair<std::string, std::string> host_and_system() {
  utsname names{};
  uname(&names);
  return {names.nodename, std::string(names.sysname) + " " + names.release + " " + names.machine};
}

}  // namespace fpconform
