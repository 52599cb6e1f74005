#pragma once

// No exception may leave the library, so the functions that a reference calls return a text instead.

#include <array>
#include <exception>
#include <string_view>

namespace fpconform {

// Returns null, or the message of what `action` threw, which holds until the thread's next such call.
template <class Action>
const char* error_of(Action action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::array<char, 512> text;
    text[std::string_view(error.what()).copy(text.data(), text.size() - 1)] = '\0';
    return text.data();
  }
}

}  // namespace fpconform
