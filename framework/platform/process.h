#pragma once

// This process, as the operating system sees it.

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace fpconform::platform {

int64_t process_id();
std::filesystem::path program_path();

// The name and value of each environment variable whose name starts with `prefix`.
std::map<std::string, std::string> variables_starting_with(std::string_view prefix);

// Sets `flag` at Ctrl-C, or when the system asks the program to end. A second Ctrl-C ends it at once, which
// is the only way out of a kernel that hangs in process.
void set_on_interrupt(std::atomic<bool>& flag);

// For the start of a program. Its output is UTF-8 bytes as they are written, a write to a closed stream or
// pipe is a plain error, and no failure opens a dialog.
void prepare_program();

// For a process that only starts the program. On Linux it becomes the program instead, and this does nothing.
void end_children_with_this_process();

// Tries something that may crash in a silent copy of this process. False if it does, or returns false.
// Windows has no copies: there a thread makes the attempt, and an abort still ends the process.
bool succeeds_in_a_copy(const std::function<bool()>& attempt);

// A worker's private ends of the channel to its parent. Standard input becomes empty and standard output goes
// to standard error, so that a kernel which prints or reads cannot disturb the protocol.
struct Channel {
  std::FILE* in;
  std::FILE* out;
};
Channel take_standard_streams();

// Ends this worker and whatever its kernel started, without running destructors that a hung kernel could
// block.
[[noreturn]] void end_process_group();

// Ends this process alone, without running destructors, after a last message on standard error.
[[noreturn]] void exit_now(int status, std::string_view message = {});

}  // namespace fpconform::platform
