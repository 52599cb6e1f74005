#include "engine/selection.h"

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <set>

#include "engine/operations.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// The width that a pattern ending in /accN names, if cases can be built for it.
std::optional<int> named_width(std::string_view pattern) {
  constexpr std::string_view kSuffix = "/acc";
  const size_t at = pattern.rfind(kSuffix);
  if (at == std::string_view::npos) return std::nullopt;
  int bits = 0;
  const char* const end = pattern.data() + pattern.size();
  const bool whole = std::from_chars(pattern.data() + at + kSuffix.size(), end, bits).ptr == end;
  return whole && bits >= kLeastAccumulatorBits && bits <= kF32.fraction_bits ? std::optional(bits)
                                                                              : std::nullopt;
}

// Names the first part of the pattern that leads nowhere, and what could stand there.
std::string suggestion(const std::string& pattern, const std::vector<Case>& cases) {
  constexpr size_t kMostSuggestions = 8;
  std::string known;
  for (const std::string& part : split(pattern, '/')) {
    const bool leads_on =
        std::ranges::any_of(cases, [&](const Case& c) { return selects(known + part, c.id); });
    if (!leads_on) break;
    known += part + "/";
  }
  if (known.find('*') != std::string::npos) return "see `fpconform list`";
  std::vector<std::string> next;
  for (const Case& candidate : cases) {
    if (!candidate.id.starts_with(known)) continue;
    std::string part = candidate.id.substr(known.size(), candidate.id.find('/', known.size()) - known.size());
    if (!contains(next, part)) next.push_back(std::move(part));
  }
  if (next.empty()) return "see `fpconform list`";
  if (next.size() > kMostSuggestions) {
    next.resize(kMostSuggestions);
    next.emplace_back("... (see `fpconform list`)");
  }
  return fmt::format("{} {}", known.empty() ? "an id starts with" : "after " + known + " comes",
                     join(next, ", "));
}

[[noreturn]] void throw_no_match(const std::string& pattern, const std::vector<Case>& cases, Tier tier) {
  std::optional<Tier> least;
  for (const Case& candidate : cases) {
    if (selects(pattern, candidate.id)) least = std::min(least.value_or(Tier::full), candidate.aim.tier);
  }
  if (least) {
    throw UsageError(fmt::format("'{}' matches no case of the {} tier: add --tier {}", pattern, name_of(tier),
                                 name_of(*least)));
  }
  throw UsageError(fmt::format("'{}' matches no case: {}", pattern, suggestion(pattern, cases)));
}

}  // namespace

std::vector<Case> all_cases(const Fit& fit) {
  std::vector<Case> cases;
  for (const Operation& operation : operations()) operation.add_cases(operation.name, fit, cases);
  return cases;
}

Fit fit_for(const Declaration& declaration) { return {declaration.accumulator.exact_bits()}; }

bool selects(std::string_view pattern, std::string_view id) {
  return matches(pattern, id) || matches(std::string(pattern) + "/*", id);
}

std::string normalized_pattern(std::string_view pattern) {
  std::string result = normalized(pattern);
  while (result.size() > 1 && result.back() == '/') result.pop_back();
  // The one selection that has a name of its own.
  return result == "rocke" ? "matmul/*/rocke-*" : result;
}

std::vector<Case> select_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit) {
  std::vector<std::string> unmatched;
  std::ranges::transform(patterns, std::back_inserter(unmatched), normalized_pattern);
  if (unmatched.empty()) unmatched.emplace_back("*");

  std::vector<Case> selected;
  std::set<std::string> taken;
  const auto take_from = [&](const std::vector<Case>& cases) {
    const std::vector<std::string> wanted = unmatched;
    for (const Case& candidate : cases) {
      for (const std::string& pattern : wanted) {
        if (pattern != candidate.id && (candidate.aim.tier > tier || !selects(pattern, candidate.id)))
          continue;
        std::erase(unmatched, pattern);
        if (taken.insert(candidate.id).second) selected.push_back(candidate);
      }
    }
  };
  const std::vector<Case> fitted = all_cases(fit);
  take_from(fitted);

  // An id says what it was fitted to, so it can be built whatever is declared now.
  while (!unmatched.empty()) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): take_from erases the original.
    const std::string pattern = unmatched.front();
    const std::vector<Case> refitted = all_cases({named_width(pattern).value_or(kF32.fraction_bits)});
    take_from(refitted);
    if (contains(unmatched, pattern)) throw_no_match(pattern, refitted, tier);
  }
  return selected;
}

}  // namespace fpconform
