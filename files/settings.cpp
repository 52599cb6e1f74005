#include "files/settings.h"

#include <fmt/format.h>

#include "framework/error.h"

namespace fpconform {

std::string Vocabulary::role_described_by(const std::string& key) const {
  if (!key.ends_with("_format") && !key.ends_with("_layout")) return {};
  const auto role = roles.find(key.substr(0, key.rfind('_')));
  return role == roles.end() ? std::string() : role->first;
}

std::string Hints::advice(std::string_view key, std::string_view value) const {
  return fmt::format(fmt::runtime(how), key, value);
}

void Hints::check(const Vocabulary& vocabulary) const {
  for (const auto& [key, value] : values) {
    if (!vocabulary.roles.contains(key) && vocabulary.role_described_by(key).empty() &&
        !contains(vocabulary.settings, key)) {
      throw UsageError(
          fmt::format("unknown setting '{}': use {}, a tensor's role such as out, or ROLE_format", key,
                      join(vocabulary.settings, ", ")));
    }
    const std::string& first = std::ranges::find(values, key, &Properties::value_type::first)->second;
    if (key_of(first) != key_of(value))
      throw UsageError(fmt::format("{} contradicts {}: give one", advice(key, value), advice(key, first)));
  }
}

void Hints::require_used(const std::set<std::string>& used, std::string_view subject) const {
  for (const auto& [key, value] : values) {
    if (!used.contains(key))
      throw UsageError(fmt::format("{} has no part in {}: leave it out, or add the tensor that it is about",
                                   advice(key, value), subject));
  }
}

}  // namespace fpconform
