#include "framework/child_process.h"

// Older Boost.Process headers use these without including them.
#include <algorithm>
#include <utility>

#if __has_include(<boost/process/v1/child.hpp>)
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/group.hpp>
#include <boost/process/v1/io.hpp>
#include <boost/process/v1/pipe.hpp>
namespace process = boost::process::v1;
#else
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/group.hpp>
#include <boost/process/io.hpp>
#include <boost/process/pipe.hpp>
namespace process = boost::process;
#endif

#include <mutex>
#include <thread>

#include "framework/mailbox.h"
#include "framework/platform.h"

namespace fpconform {

struct ChildProcess::State {
  process::pipe to_child;
  process::ipstream from_child;
  process::group group;
  process::child child;
  Mailbox lines;
  std::thread reader;
};

ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  ignore_broken_pipes();
  // One at a time: a sibling forked in between would inherit the child's pipe ends and hide its death.
  static std::mutex spawning;
  const std::scoped_lock lock(spawning);
  state_ = std::make_unique<State>();
  state_->child = process::child(process::exe = command.front(),
                                 process::args = std::vector<std::string>(command.begin() + 1, command.end()),
                                 (process::std_in < state_->to_child),
                                 (process::std_out > state_->from_child), state_->group);
  state_->reader = std::thread([state = state_.get()] {
    for (std::string line; std::getline(state->from_child, line) && !line.empty();) state->lines.put(line);
    state->lines.put("");
  });
}

ChildProcess::~ChildProcess() { finish(); }

void ChildProcess::send(const std::string& line) {
  try {
    for (size_t sent = 0; sent < line.size();) {
      sent += static_cast<size_t>(state_->to_child.write(&line[sent], static_cast<int>(line.size() - sent)));
    }
  } catch (const process::process_error&) {
    state_->lines.put("");
  }
}

std::optional<std::string> ChildProcess::receive(std::chrono::milliseconds patience) {
  return state_->lines.take(patience);
}

std::string ChildProcess::finish() {
  if (state_->reader.joinable()) {
    // A child that is already dying keeps the status of its own death.
    std::error_code already_gone;
    state_->group.terminate(already_gone);
    state_->child.wait(already_gone);
    state_->reader.join();
  }
  return describe_exit(state_->child.native_exit_code());
}

}  // namespace fpconform
