#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fpconform {

// A word as users type it, without its surrounding blanks and in lower case.
std::string normalized(std::string_view word);

// Splits at `separator` and normalizes. Empty parts are dropped.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Wildcard match of the whole text. `*` stands for any run of characters, `/` included.
bool matches(std::string_view pattern, std::string_view text);
bool matches_any(const std::vector<std::string>& patterns, std::string_view text);

// These throw a UsageError that names `what` and the values that it takes.
int64_t parse_integer(std::string_view what, std::string_view text, int64_t least, int64_t most);
size_t parse_choice(std::string_view what, std::string_view text, const std::vector<std::string>& names);

// Specialize for an enumeration with the names of its values, in order.
template <class Enum>
inline constexpr auto kNames = nullptr;

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return kNames<Enum>[static_cast<size_t>(value)];
}

template <class Enum>
Enum parse(std::string_view what, std::string_view text) {
  return static_cast<Enum>(parse_choice(what, text, {kNames<Enum>.begin(), kNames<Enum>.end()}));
}

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

}  // namespace fpconform
