#include "engine/declaring.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/settings_file.h"
#include "framework/device_units.h"
#include "framework/error.h"
#include "framework/presets.h"

namespace fpconform {
namespace {

constexpr const char* kAccumulatorName = "accumulator.name";

bool names_accumulator(std::string_view key) {
  const std::string word = normalized(key);
  return word == "accumulator" || word == kAccumulatorName;
}

// A backend may give its keys in any order. A name resets the accumulator's parameters, and a preset may name
// one, so those go first.
void set_under_users_keys(Declaration& declaration, Properties keys) {
  std::ranges::stable_sort(keys, {}, [](const Properties::value_type& each) {
    if (normalized(each.first) == "like") return 0;
    return names_accumulator(each.first) ? 1 : 2;
  });
  keys.insert(keys.end(), declaration.users_keys.begin(), declaration.users_keys.end());
  for (const auto& [key, value] : keys) declaration.set(key, value);
}

// Two spellings of one value give the same entries.
Properties effect_of(const std::string& key, const std::string& value) {
  Declaration declaration;
  declaration.set(key, value);
  return declaration.entries();
}

std::string without_interval(const std::string& accumulator) {
  return accumulator.substr(0, accumulator.find(':'));
}

}  // namespace

std::string Declaring::Statement::text() const {
  return fmt::format("{}={}{}", key == kAccumulatorName ? "accumulator" : key, value,
                     source.empty() ? "" : " in " + source);
}

bool Declaring::add(const std::string& setting, const std::string& value) {
  const std::string inner_key = setting.substr(setting.find('.') + 1);
  if (setting == "declare") {
    for (const auto& [key, text] : read_declaration_file(value)) add_key(key, text, Rank::file, value);
  } else if (setting.starts_with("declare.")) {
    add_key(inner_key, value, Rank::direct);
  } else if (setting.starts_with("implied.")) {
    add_key(inner_key, value, Rank::implied);
  } else if (setting == "like" || setting == "accumulator" || setting == "must_catch") {
    add_key(setting, value, Rank::direct);
  } else if (setting == "worst_case") {
    if (parse_choice(setting, value, {"false", "true"}) == 1) add_key("sums", "worst-case", Rank::direct);
  } else {
    return false;
  }
  return true;
}

void Declaring::add_key(const std::string& key, const std::string& value, Rank rank,
                        const std::string& source) {
  if (normalized(key) == "like") {
    Rank preset_rank = rank == Rank::file ? Rank::preset_in_file : Rank::preset;
    if (rank == Rank::implied) preset_rank = Rank::implied_preset;
    const std::vector<std::string> names = split(value, ',');
    for (const std::string& name : names.empty() ? std::vector{value} : names) add_preset(name, preset_rank);
    return;
  }
  Declaration().set(key, value);
  const std::vector<std::string> known = Declaration::keys();
  statements_.push_back({names_accumulator(key) ? kAccumulatorName : known[parse_choice("key", key, known)],
                         value, rank, source});
}

void Declaring::add_preset(const std::string& name, Rank rank) {
  const Preset& preset = find_preset(name);
  for (const auto& [key, value] : preset.keys) {
    statements_.push_back({names_accumulator(key) ? kAccumulatorName : key, value, rank,
                           fmt::format("the preset {}", preset.name)});
  }
}

// Returns the statement that gives the key its value, or null if there is none.
const Declaring::Statement* Declaring::deciding(const std::string& key) const {
  const Statement* first = nullptr;
  for (const Statement& each : statements_) {
    if (each.key == key && (first == nullptr || each.rank > first->rank)) first = &each;
  }
  if (first == nullptr) return nullptr;
  for (const Statement& each : statements_) {
    if (&each == first || each.key != key || each.rank != first->rank) continue;
    if (effect_of(key, each.value) == effect_of(key, first->value)) continue;
    throw UsageError(
        fmt::format("{} contradicts {}: {}", first->text(), each.text(),
                    each.source.empty() ? "keep one" : "keep one, or declare that key yourself"));
  }
  return first;
}

// Returns whether a parameter of the accumulator holds for the one that is named.
bool Declaring::applies_to(const Statement& parameter, const Statement& name) const {
  if (parameter.rank >= name.rank) return true;
  if (parameter.rank <= Rank::implied && name.rank > Rank::implied) return false;
  if (parameter.key == "accumulator.promote_every" && name.value != without_interval(name.value))
    return false;
  // Parameters that were written for one unit may or may not be meant for another.
  for (const Statement& other : statements_) {
    if (parameter.rank != Rank::file || other.source != parameter.source || other.key != name.key) continue;
    if (effect_of(name.key, without_interval(other.value)) ==
        effect_of(name.key, without_interval(name.value)))
      continue;
    throw UsageError(fmt::format("{} is for the accumulator {}, and {} names another: keep one",
                                 parameter.text(), other.value, name.text()));
  }
  return true;
}

Properties Declaring::keys() const {
  Properties ordered;
  if (statements_.empty()) return ordered;
  const Statement* const name = deciding(kAccumulatorName);
  // This list starts with the accumulator's name.
  for (const std::string& key : Declaration::keys()) {
    const Statement* const statement = deciding(key);
    if (statement == nullptr) continue;
    if (name == nullptr || !key.starts_with("accumulator.") || applies_to(*statement, *name))
      ordered.emplace_back(key, statement->value);
  }
  return ordered;
}

Declaration declaration_of(const Properties& users_keys, const std::string& target,
                           const Properties& backends_keys) {
  Declaration declaration{.users_keys = users_keys};
  if (device_unit(target, OperandKind::fp8)) declaration.set(kAccumulatorName, target);
  set_under_users_keys(declaration, backends_keys);
  return declaration;
}

Declaration with_kernels_keys(const Declaration& of_backend, const Properties& kernels_keys) {
  Declaration declaration = of_backend;
  if (kernels_keys.empty()) return declaration;
  set_under_users_keys(declaration, kernels_keys);
  declaration.sums = of_backend.sums;
  declaration.must_catch = of_backend.must_catch;
  return declaration;
}

}  // namespace fpconform
