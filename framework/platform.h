#pragma once

// What neither the standard library nor Boost offers. A port to another system replaces platform.cpp and
// free_memory.cpp.

#include <cstdio>
#include <string>
#include <utility>

namespace fpconform {

// "was killed by signal 11 (Segmentation fault)", from a child's native exit status.
std::string describe_exit(int native_status);

// A worker's private ends of its pipes. Standard input becomes empty and standard output goes to standard
// error, so that a kernel which prints or reads cannot disturb the protocol.
struct Channel {
  std::FILE* in;
  std::FILE* out;
};
Channel take_standard_streams();

// Reads up to and including a line feed. False at the end of the file.
bool read_line(std::FILE* file, std::string& line);

// Ends this worker and whatever its kernel started, without running destructors that a hung kernel could
// block.
[[noreturn]] void end_process_group();

// Makes a write to a dead child an error instead of a signal.
void ignore_broken_pipes();

bool is_terminal(std::FILE* file);

// True once the file's contents are on the disk.
bool sync_to_disk(std::FILE* file);

// False if another process holds the file. The lock ends when the file is closed or the process dies.
bool try_lock(std::FILE* file);

// Gives the pages of shared memory back. They read as zeros afterwards.
void drop_shared_pages(void* address, size_t bytes);

// Makes the allocator keep freed blocks of a few MiB, which it would else return and fault in again.
void keep_freed_memory();

// This machine's name, and its system as in "Linux 6.8.0 x86_64".
std::pair<std::string, std::string> host_and_system();

}  // namespace fpconform
