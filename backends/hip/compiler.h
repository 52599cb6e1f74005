#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "backends/support/library.h"

namespace fpconform::hip {

// The installed ROCm's hiprtc.
class Compiler {
 public:
  // Looks beside the runtime first. Throws Unavailable if there is none.
  explicit Compiler(const std::filesystem::path& runtime_folder);

  const std::string& version() const { return version_; }

  // False for a compiler that is older than the target or its instructions.
  bool knows(const std::string& target) const;

  // A code object. Throws with the compiler's log.
  std::string compile(std::string_view source, const std::string& target) const;

 private:
  backend::Library library_;
  std::string version_;
};

}  // namespace fpconform::hip
