#include "framework/text.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>

#include "framework/error.h"

namespace fpconform {

std::string normalized(std::string_view word) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = word.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  std::string result(word.substr(first, word.find_last_not_of(kBlanks) - first + 1));
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    std::string part = normalized(text.substr(start, end - start));
    if (!part.empty()) parts.push_back(std::move(part));
    start = end + 1;
  }
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text.append(i == 0 ? "" : separator).append(parts[i]);
  return text;
}

bool matches(std::string_view pattern, std::string_view text) {
  // Only the latest star ever needs to take more text, so no pattern can make this exponential.
  size_t in_pattern = 0;
  size_t after_star = 0;
  size_t star_end = 0;
  for (size_t in_text = 0; in_text < text.size();) {
    const bool more = in_pattern < pattern.size();
    if (more && pattern[in_pattern] == '*') {
      after_star = ++in_pattern;
      star_end = in_text;
    } else if (more && pattern[in_pattern] == text[in_text]) {
      ++in_pattern;
      ++in_text;
    } else if (after_star != 0) {
      in_pattern = after_star;
      in_text = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', in_pattern) == std::string_view::npos;
}

bool matches_any(const std::vector<std::string>& patterns, std::string_view text) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches(pattern, text); });
}

int64_t parse_integer(std::string_view what, std::string_view text, int64_t least, int64_t most) {
  const std::string digits = normalized(text);
  const char* const end = digits.data() + digits.size();
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end || value < least || value > most) {
    throw UsageError(fmt::format("{} is '{}': use a whole number from {} to {}", what, text, least, most));
  }
  return value;
}

size_t parse_choice(std::string_view what, std::string_view text, const std::vector<std::string>& names) {
  const auto spelling = [](std::string_view name) {
    std::string word = normalized(name);
    std::ranges::replace(word, '_', '-');
    return word;
  };
  for (size_t i = 0; i < names.size(); ++i) {
    if (spelling(names[i]) == spelling(text)) return i;
  }
  throw UsageError(fmt::format("unknown {} '{}': use one of {}", what, text, join(names, ", ")));
}

}  // namespace fpconform
