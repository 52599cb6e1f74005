#pragma once

#include <stdexcept>
#include <string>

namespace fpconform {

// Something that the user gave is wrong. The message is one line that names the cause and the fix.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Runs `action`, and puts `origin` before the message of a UsageError from it.
template <class Action>
void at_origin(const std::string& origin, Action action) {
  try {
    action();
  } catch (const UsageError& error) {
    throw UsageError(origin + ": " + error.what());
  }
}

}  // namespace fpconform
