// These two run no exit handlers, so the program replaces them. A library must not, and so does without this
// file.

#include "framework/platform/exit_guard.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are the C library's.
extern "C" [[gnu::visibility("default")]] void _exit(int status) { fpconform::platform::exit_now(status); }
extern "C" [[gnu::visibility("default")]] void _Exit(int status) noexcept {
  fpconform::platform::exit_now(status);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
