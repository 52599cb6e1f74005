#include "testbench/description.h"

#include <fmt/format.h>

#include <cctype>

#include "engine/declaring.h"
#include "framework/error.h"

namespace fpconform::testbench {
namespace {

constexpr std::array<std::string_view, 6> kSettingsOfInstructions{"rounding", "overflow",     "random_bits",
                                                                  "terms",    "scale_format", "block"};

// Splits at the blanks outside double quotes, and drops the quotes. A path keeps its letter case.
std::vector<std::string> words_of(std::string_view settings) {
  std::vector<std::string> words(1);
  bool is_quoted = false;
  for (const char letter : settings) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || std::isspace(static_cast<unsigned char>(letter)) == 0) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  if (is_quoted) throw UsageError("the settings have a quote that is not closed");
  std::erase(words, "");
  return words;
}

}  // namespace

Description::Description(std::string_view name, std::string_view settings) {
  const std::vector<std::string> parts = split(name, '/');
  if (parts.size() != 2) {
    throw UsageError(
        fmt::format("the name is '{}': give an operation and its formats, as in convert/f32-e4m3, and the "
                    "rest as settings",
                    name));
  }
  operation = parts[0];
  for (const std::string& each : split(parts[1], '-')) {
    const Format& format = *formats.emplace_back(&parse_format(each));
    if (format.is_codebook()) throw UsageError(each + " is a codebook, which no instruction takes");
  }
  if (formats.empty()) throw UsageError(fmt::format("{} names no format", name));

  Declaring declaring;
  for (const std::string& word : words_of(settings)) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) throw UsageError(fmt::format("the setting '{}' is not KEY=VALUE", word));
    const std::string key = normalized(word.substr(0, equals));
    const std::string value = word.substr(equals + 1);
    if (!contains(kSettingsOfInstructions, key)) {
      if (!declaring.add(key, value)) declaring.add("declare." + key, value);
    } else if (!settings_.emplace(key, normalized(value)).second) {
      throw UsageError(key + " is given twice: keep one");
    }
  }
  declaration = declaration_of(declaring.keys());
}

std::optional<std::string> Description::take(const std::string& key) {
  auto setting = settings_.extract(key);
  return setting.empty() ? std::nullopt : std::optional(std::move(setting.mapped()));
}

void Description::finish() const {
  if (settings_.empty()) return;
  const std::string& key = settings_.begin()->first;
  const bool is_also_of_unit = contains(Declaration::keys(), "accumulator." + key) && key != "terms";
  throw UsageError(fmt::format("{} has no part in this {}{}", key, operation,
                               is_also_of_unit ? ": a unit's is accumulator." + key : ""));
}

bool Description::declares(std::string_view key) const {
  return std::ranges::any_of(declaration.users_keys,
                             [&](const auto& entry) { return entry.first.starts_with(key); });
}

}  // namespace fpconform::testbench
