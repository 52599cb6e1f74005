#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace fpconform {

// A child that exchanges lines with its parent. It leads its own process group, so Ctrl-C reaches the parent
// alone, and the destructor ends it together with anything that it started.
class ChildProcess {
 public:
  explicit ChildProcess(const std::vector<std::string>& command);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // A line sent to a dead child is lost, which `receive` then shows.
  void send(const std::string& line);
  // Nothing if no line came in time. An empty line means that the child closed its end.
  std::optional<std::string> receive(std::chrono::milliseconds patience);
  // Ends the child if it still runs, and says how it ended.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fpconform
