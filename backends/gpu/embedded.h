#pragma once

#include <span>
#include <string_view>

namespace fpconform::gpu {

struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;  // aligned to 16, and followed by a zero
};

// Each module has its own, which the build generates.
std::span<const EmbeddedFile> embedded_files();

// Empty if there is no such file.
inline std::string_view embedded_file(std::string_view name) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name == name) return file.bytes;
  }
  return {};
}

}  // namespace fpconform::gpu
