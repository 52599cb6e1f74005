#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "framework/platform/shared_memory.h"

namespace fpconform::platform {

struct Ending {
  std::string text;         // "was killed by signal 11 (Segmentation fault)"
  bool on_request = false;  // as when a scheduler or a shutdown asks every process to end
};

// A child that exchanges lines with its parent. It leads its own process group, so Ctrl-C reaches the parent
// alone, and the destructor ends that group. What it prints goes through the parent, so that a process which
// it leaves behind holds none of the parent's streams open.
class ChildProcess {
 public:
  // Throws std::system_error.
  ChildProcess(const std::vector<std::string>& command, const SharedMemory& memory);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // A line sent to a dead child is lost, which `receive` then shows.
  void send(const std::string& line);
  // Nothing if there is no line yet. An empty line means that none will come.
  std::optional<std::string> receive(std::chrono::milliseconds longest_wait);
  // Returns how long all of its threads have run on a processor, or 0 if the system does not say.
  std::chrono::nanoseconds processor_time() const;
  // Ends the child if it still runs, and says how it ended.
  Ending finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fpconform::platform
