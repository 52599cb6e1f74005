#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "backends/support/call.h"
#include "framework/platform/gpu_libraries.h"
#include "framework/platform/shared_library.h"

namespace fpconform::backend {

// A vendor's library, loaded at run time so that one build serves all of its versions.
class Library {
 public:
  // Takes the file that the environment `variable` names, or else the first of its usual places that loads.
  // One whose name holds `release` comes first.
  Library(const std::string& what, const char* variable, platform::GpuLibrary library,
          const std::filesystem::path& beside = {}, const std::string& release = "") {
    if (const char* chosen = std::getenv(variable); chosen != nullptr && *chosen != '\0') {
      if (!load(chosen)) throw Unavailable(std::string(variable) + " does not load: " + library_.error());
      return;
    }
    std::vector<std::string> candidates = platform::places_of(library, beside);
    std::ranges::stable_partition(candidates, [&](const std::filesystem::path& place) {
      return place.filename().string().find(release) != std::string::npos;
    });
    std::string broken;
    for (const std::string& candidate : candidates) {
      if (load(candidate)) return;
      // A library that is there but lacks another says more than all those that are not.
      if (!library_.is_absent()) broken = library_.error();
    }
    throw Unavailable(what + " (" + platform::file_name_of(library) + ")" +
                      (broken.empty() ? " was not found" : " does not load (" + broken + ")") +
                      ": install it, or set " + variable + " to its path");
  }

  template <class Function>
  Function* function(const char* name) const {
    void* const address = library_.symbol(name);
    if (address == nullptr) throw Unavailable(name_ + " is too old: it lacks " + name);
    return reinterpret_cast<Function*>(address);
  }

  // Calls a function that returns a status and has no header here. The arguments must have exactly the types
  // of its parameters.
  template <class... Arguments>
  int attempt(const char* name, Arguments... arguments) const {
    return function<int(Arguments...)>(name)(arguments...);
  }

  // The file that holds a function, with links followed.
  std::filesystem::path file_of(const char* name) const {
    return platform::file_holding(function<void>(name));
  }

 private:
  bool load(const std::string& name) {
    name_ = name;
    library_ = platform::SharedLibrary(name);
    return library_.is_loaded();
  }

  std::string name_;
  platform::SharedLibrary library_;
};

}  // namespace fpconform::backend
