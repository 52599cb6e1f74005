#include "framework/platform/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "framework/platform/posix/descriptor.h"

namespace fpconform::platform {
namespace {

pid_t spawn(std::vector<std::string> command, int channel, int messages, int memory) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, memory, kSharedMemoryDescriptor);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, words.front(), &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + command.front());
  return child;
}

// Appends what is ready, as much as a pipe holds. At its end, the descriptor is closed.
void read_into(std::string& text, Descriptor& from) {
  std::array<char, 1 << 16> buffer;
  const ssize_t count = uninterrupted([&] { return read(from.number(), buffer.data(), buffer.size()); });
  if (count > 0) {
    text.append(buffer.data(), static_cast<size_t>(count));
  } else {
    from.close_now();
  }
}

Ending ending_of(int status) {
  if (!WIFSIGNALED(status)) return {"exited with status " + std::to_string(WEXITSTATUS(status))};
  const int signal = WTERMSIG(status);
  return {"was killed by signal " + std::to_string(signal) + " (" + strsignal(signal) + ")",
          signal == SIGTERM};
}

}  // namespace

struct ChildProcess::State {
  Descriptor channel;
  Descriptor messages;
  pid_t id = 0;
  std::string received;
  std::optional<Ending> ending;

  // True if the channel had something.
  bool read_ready(std::chrono::milliseconds longest_wait) {
    std::array<pollfd, 2> watched{{{messages.number(), POLLIN, 0}, {channel.number(), POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), static_cast<int>(longest_wait.count())) <= 0) return false;
    if (watched[0].revents != 0) {
      std::string text;
      read_into(text, messages);
      std::fwrite(text.data(), 1, text.size(), stderr);
    }
    if (watched[1].revents != 0) read_into(received, channel);
    return watched[1].revents != 0;
  }

  // The channel cannot tell: a process that the child forked may hold it open.
  bool has_died() const {
    siginfo_t info{};
    const int result = uninterrupted(
        [&] { return waitid(P_PID, static_cast<id_t>(id), &info, WEXITED | WNOHANG | WNOWAIT); });
    return result < 0 || info.si_pid != 0;
  }
};

ChildProcess::ChildProcess(const std::vector<std::string>& command, const SharedMemory& memory)
    : state_(std::make_unique<State>()) {
  Descriptor childs_channel;
  Descriptor childs_messages;
  std::array<int, 2> ends{};
  checked("socketpair", socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  state_->channel.adopt(ends[0]);
  childs_channel.adopt(ends[1]);
  checked("pipe2", pipe2(ends.data(), O_CLOEXEC));
  state_->messages.adopt(ends[0]);
  childs_messages.adopt(ends[1]);
  state_->id = spawn(command, childs_channel.number(), childs_messages.number(), memory.object().number());
}

ChildProcess::~ChildProcess() { finish(); }

void ChildProcess::send(const std::string& line) {
  for (size_t sent = 0; sent < line.size();) {
    const ssize_t count = uninterrupted(
        [&] { return ::send(state_->channel.number(), &line[sent], line.size() - sent, MSG_NOSIGNAL); });
    if (count < 0) return state_->channel.close_now();
    sent += static_cast<size_t>(count);
  }
}

std::optional<std::string> ChildProcess::receive(std::chrono::milliseconds longest_wait) {
  State& state = *state_;
  if (state.channel.number() < 0) return "";
  // A child may answer and die between two looks, so the channel gets the last one.
  if (!state.read_ready(longest_wait) && state.has_died() && !state.read_ready({})) return "";
  const size_t end = state.received.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = state.received.substr(0, end);
  state.received.erase(0, end + 1);
  return line;
}

std::chrono::nanoseconds ChildProcess::processor_time() const {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(state_->id, &clock) != 0 || clock_gettime(clock, &time) != 0) return {};
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

Ending ChildProcess::finish() {
  State& state = *state_;
  if (state.ending) return *state.ending;
  // A child that is already dying keeps the status of its own death.
  kill(-state.id, SIGKILL);
  kill(state.id, SIGKILL);
  int status = 0;
  const bool is_known = uninterrupted([&] { return waitpid(state.id, &status, 0); }) >= 0;
  state.read_ready({});
  return state.ending.emplace(is_known ? ending_of(status) : Ending{"ended"});
}

}  // namespace fpconform::platform
