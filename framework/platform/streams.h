#pragma once

// What the C library's files lack.

#include <cstdio>
#include <string>

namespace fpconform::platform {

// Reads up to and including a line feed. False at the end of the file.
bool read_line(std::FILE* file, std::string& line);

bool is_terminal(std::FILE* file);

// True once the file's contents are on the disk.
bool sync_to_disk(std::FILE* file);

// False if another process holds the file. The lock ends when the file is closed or the process dies.
bool try_lock(std::FILE* file);

// True for a name such as /dev/stdout, beside which no file can be made even if it leads to a plain one.
bool is_device_name(const std::string& path);

}  // namespace fpconform::platform
