#include "framework/free_memory.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace fpconform {
namespace {

namespace fs = std::filesystem;

// The least limit of a control group and those above it. A group without one has "max" there, or no file.
int64_t limit_of(const fs::path& root, fs::path group, const char* file) {
  int64_t least = INT64_MAX;
  for (;; group = group.parent_path()) {
    if (int64_t limit = 0; std::ifstream(root / group / file) >> limit) least = std::min(least, limit);
    if (group.empty()) return least;
  }
}

}  // namespace

int64_t free_memory() {
  int64_t bytes = INT64_MAX;
  std::ifstream facts("/proc/meminfo");
  for (std::string word; facts >> word;) {
    if (int64_t kibibytes = 0; word == "MemAvailable:" && facts >> kibibytes) bytes = kibibytes * 1024;
  }
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const fs::path group = line.substr(line.find(":/") + 2);
    if (line.starts_with("0::")) bytes = std::min(bytes, limit_of("/sys/fs/cgroup", group, "memory.max"));
    if (line.find(":memory:") != std::string::npos)
      bytes = std::min(bytes, limit_of("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
  }
  return bytes;
}

int64_t free_shared_memory() {
  std::error_code unknown;
  return static_cast<int64_t>(std::min<uintmax_t>(fs::space("/dev/shm", unknown).available, INT64_MAX));
}

}  // namespace fpconform
