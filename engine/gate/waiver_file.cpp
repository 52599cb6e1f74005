#include <fmt/format.h>

#include "engine/gate/waivers.h"
#include "engine/run/selection.h"
#include "engine/settings_file.h"
#include "framework/error.h"

namespace fpconform {
namespace {

std::vector<std::string> patterns_of(const Setting& setting) {
  std::vector<std::string> patterns = texts_of(setting.values, normalized_pattern);
  if (patterns.empty() || contains(patterns, ""))
    throw UsageError(fmt::format("{} is empty: name a pattern", setting.key));
  return patterns;
}

Version version_of(const Setting& setting) {
  const std::string text = normalized(setting.value());
  if (text.empty() || text.find_first_not_of("0123456789.") != std::string::npos) {
    throw UsageError(fmt::format("{} must be a version in quotes, such as \"3.10\"", setting.key));
  }
  Version version;
  for (const std::string& part : split(text, '.'))
    version.push_back(parse_integer(setting.key, part, 0, 1 << 30));
  return version;
}

void read_setting(const Setting& setting, Waiver& waiver) {
  const std::vector<std::string> keys{"name",   "reason",         "cases",   "signature", "backend", "target",
                                      "device", "implementation", "library", "since",     "before"};
  const std::string& key = keys[parse_choice("waiver key", setting.key, keys)];
  if (key == "name") waiver.name = setting.value();
  if (key == "reason") waiver.reason = setting.value();
  if (key == "cases") waiver.cases = patterns_of(setting);
  if (key == "signature") {
    for (const std::string& name : setting.values) waiver.signature.add(parse<Symptom>("signature", name));
  }
  if (key == "backend") waiver.backends = patterns_of(setting);
  if (key == "target") waiver.targets = patterns_of(setting);
  if (key == "device") waiver.devices = patterns_of(setting);
  if (key == "implementation") waiver.implementations = patterns_of(setting);
  if (key == "library") waiver.library = normalized(setting.value());
  if (key == "since") waiver.since = version_of(setting);
  if (key == "before") waiver.before = version_of(setting);
}

void check(const Waiver& waiver, const std::vector<Waiver>& earlier) {
  if (waiver.cases.empty()) throw UsageError("the waiver names no cases: add cases = [\"PATTERN\"]");
  if (waiver.signature == Symptoms{}) {
    throw UsageError("the waiver has no signature: add one of " +
                     join({kNames<Symptom>.begin(), kNames<Symptom>.end()}, ", "));
  }
  if (normalized(waiver.reason).empty()) throw UsageError("the waiver gives no reason: add reason = \"...\"");
  if (waiver.library.empty() && !(waiver.since.empty() && waiver.before.empty())) {
    throw UsageError("since and before need the library that they are versions of: add library = \"NAME\"");
  }
  if (std::ranges::count(earlier, waiver.name, &Waiver::name) != 0) {
    throw UsageError(fmt::format("another waiver is named '{}': rename one", waiver.name));
  }
}

}  // namespace

std::vector<Waiver> read_waiver_file(const std::string& path, OtherCases others) {
  const std::vector<Section> sections = read_settings_file(path);
  if (const std::vector<Setting>& top = sections.front().settings; !top.empty()) {
    throw UsageError(
        fmt::format("{}: {} stands outside a waiver: start each with [[waiver]]", top[0].origin, top[0].key));
  }
  const std::vector<Case> cases = candidates_for({"*"}, {}, Tier::smoke);
  std::vector<Waiver> waivers;
  for (const Section& section : std::span(sections).subspan(1)) {
    Waiver waiver{.name = section.origin, .origin = section.origin};
    if (section.name != "waiver") {
      throw UsageError(
          fmt::format("{}: unknown section [[{}]]: use [[waiver]]", section.origin, section.name));
    }
    for (const Setting& setting : section.settings)
      at_origin(setting.origin, [&] { read_setting(setting, waiver); });
    at_origin(section.origin, [&] {
      check(waiver, waivers);
      for (const std::string& pattern : waiver.cases) {
        if (others != nullptr && others(pattern)) continue;
        // The full selection is the slow way, which also knows other fits and says what is wrong.
        const bool known = std::ranges::any_of(cases, [&](const Case& c) { return selects(pattern, c.id); });
        if (!known) select_cases({pattern}, Tier::full, {});
      }
    });
    waivers.push_back(std::move(waiver));
  }
  return waivers;
}

std::vector<Waiver> read_waiver_files(const std::vector<std::string>& paths, OtherCases others) {
  std::vector<Waiver> waivers;
  for (const std::string& path : paths)
    std::ranges::move(read_waiver_file(path, others), std::back_inserter(waivers));
  return waivers;
}

}  // namespace fpconform
