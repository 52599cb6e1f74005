#include "engine/run/selection.h"

#include <fmt/format.h>

#include <cstdlib>
#include <optional>
#include <set>
#include <utility>

#include "engine/run/reach.h"
#include "engine/verify/case_files.h"
#include "framework/accumulator.h"
#include "framework/error.h"
#include "framework/lists.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A fit that yields this id, if any does: each extent that an id shows is a multiple of itself.
Fit fit_named_by(std::string_view id) {
  constexpr int64_t kLargestExtent = 1 << 20;
  Fit fit;
  for (const std::string& part : split(id, '/')) {
    const size_t digits = part.find_first_of("0123456789");
    if (digits == std::string::npos || part.find_first_not_of("0123456789x", digits) != std::string::npos)
      continue;
    std::vector<int64_t> numbers;
    for (const std::string& number : split(part.substr(digits), 'x'))
      numbers.push_back(std::clamp<int64_t>(std::strtoll(number.c_str(), nullptr, 10), 1, kLargestExtent));
    const size_t count = numbers.size();
    const std::string label = part.substr(0, digits);
    if (label == "acc") {
      fit.accumulator_bits =
          std::clamp(static_cast<int>(numbers[0]), kLeastAccumulatorBits, kF32.fraction_bits);
    } else if (label == "unit" && count == 3) {
      // A unit that does not align shows a 0, which has been raised to 1.
      fit.step = {
          static_cast<int>(std::min<int64_t>(numbers[0], kMostTermsOfStep)),
          numbers[1] < kLeastAccumulatorBits
              ? 0
              : static_cast<int>(std::min<int64_t>(numbers[1], kMostAlignmentBits)),
          static_cast<int>(std::clamp<int64_t>(numbers[2], kLeastAccumulatorBits, kF32.fraction_bits))};
    } else if ((label.empty() || label == "by") && count >= 2) {
      fit.shapes = count == 2 ? ShapeLimits{numbers[0], 1, numbers[1]}
                              : ShapeLimits{numbers[count - 3], numbers[count - 2], numbers[count - 1]};
    }
  }
  return fit;
}

Fit with_limits(Fit fit, const ShapeLimits& limits) {
  fit.shapes = limits;
  return fit;
}

CaseList listing_for(const std::vector<std::string>& patterns, Fit fit, Tier tier) {
  CaseList cases;
  cases.tier = tier;
  // Each case keeps a copy of the fit, and has no use for the patterns.
  cases.naming_patterns = std::exchange(fit.taken, {});
  for (const std::string& pattern : patterns) {
    cases.pattern_starts.push_back(pattern.substr(0, pattern.find('*')));
    cases.naming_patterns.push_back(pattern);
  }
  for (const Operation& operation : operations()) {
    if (cases.may_want(std::string(operation.name()) + "/"))
      operation.add_cases(operation.signature, fit, cases);
  }
  return cases;
}

// Gives each format in a pattern its one name, as e5m2 for e5m2ieee.
std::string with_formats_named(const std::string& pattern) {
  std::string result;
  for (size_t start = 0; start < pattern.size();) {
    const size_t end = std::min(pattern.find_first_of("/-", start), pattern.size());
    const std::string_view word = std::string_view(pattern).substr(start, end - start);
    const Format* const format = find_format(word);
    result.append(format == nullptr ? word : format->name).append(pattern, end, 1);
    start = end + 1;
  }
  return result;
}

// Names the first part of the pattern that leads nowhere, and what could stand there.
std::string suggestion(const std::string& pattern, const std::vector<Case>& cases) {
  constexpr size_t kMostSuggestions = 120;
  std::string known;
  for (const std::string& part : split(pattern, '/')) {
    const bool leads_on =
        std::ranges::any_of(cases, [&](const Case& c) { return selects(known + part, c.id); });
    if (!leads_on) break;
    known += part + "/";
  }
  const std::vector<std::string> fields = split(pattern, '/');
  if (fields.size() > 1 && known == fields[0] + "/" && contains(fields[1], '*'))
    return "a * finds only the families of `fpconform list`, and any other needs its formats in full";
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

[[noreturn]] void throw_no_match(const std::string& pattern, const Fit& fit, Tier tier) {
  const CaseList named = listing_for({pattern}, {}, Tier::smoke);
  std::vector<std::string> fields = split(pattern, '/');
  fields.resize(std::min<size_t>(fields.size(), 3));
  const auto is_in_family = [family = join(fields, "/")](const Case& test) {
    return selects(family, test.id);
  };
  if (!named.refusals.empty() && std::ranges::none_of(named, is_in_family))
    throw UsageError(fmt::format("'{}' matches no case: {}", pattern, named.refusals.front()));
  const std::vector<Case> cases = candidates_for({"*", pattern}, fit);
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

// Returns the case of a whole id, at a shape that no tier need list.
std::optional<Case> at_shape_in_id(const std::string& id) {
  return resized_for(candidates_for({id}, with_limits(fit_named_by(id), {})), id);
}

// An id's extents are multiples for that case alone. At other shapes its generator follows the kernel's
// limits.
void restore_generators(std::span<Case> cases, const std::string& pattern, const ShapeLimits& limits) {
  if (cases.empty()) return;
  const std::vector<Case> usual = candidates_for({pattern}, with_limits(fit_named_by(pattern), limits));
  for (Case& test : cases) {
    const auto same = std::ranges::find(usual, test.stem(), &Case::stem);
    if (same != usual.end()) test.resize = same->resize;
  }
}

}  // namespace

std::vector<Case> candidates_for(const std::vector<std::string>& patterns, const Fit& fit, Tier tier) {
  return listing_for(patterns, fit, tier);
}

std::vector<Case> all_cases(const Fit& fit) { return candidates_for({"*"}, fit); }

Fit fit_for(const BackendInfo& backend) {
  return {.accumulator_bits = backend.declaration.accumulator->exact_bits(),
          .shapes = backend.limits.shapes,
          .step = step_fit_of(*backend.declaration.accumulator),
          .taken = texts_of(backend.limits.cases, normalized_pattern)};
}

bool selects(std::string_view pattern, std::string_view id) {
  return matches(pattern, id) || matches(std::string(pattern) + "/*", id);
}

std::string normalized_pattern(std::string_view pattern) {
  std::string result = with_formats_named(normalized(pattern));
  while (result.size() > 1 && result.back() == '/') result.pop_back();
  for (const Operation& operation : operations()) {
    for (const auto& [name, selection] : operation.selections) {
      if (result == name) return selection;
    }
  }
  return result;
}

std::vector<Case> select_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit) {
  std::vector<std::string> unmatched = texts_of(patterns, normalized_pattern);
  if (unmatched.empty()) unmatched.emplace_back("*");

  std::vector<Case> selected;
  // Fitting can give two cases one shape, and so one id.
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
  take_from(candidates_for(unmatched, fit, tier));

  // An id says what it was fitted to, so it can be built whatever is declared now.
  while (!unmatched.empty()) {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): take_from erases the original.
    const std::string pattern = unmatched.front();
    std::vector<Case> refitted = candidates_for({pattern}, fit_named_by(pattern));
    std::erase_if(refitted, [&](const Case& candidate) { return !selects(pattern, candidate.id); });
    const size_t known = selected.size();
    take_from(refitted);
    if (contains(unmatched, pattern)) {
      if (std::optional<Case> test = at_shape_in_id(pattern)) take_from({*std::move(test)});
    }
    if (contains(unmatched, pattern)) throw_no_match(pattern, fit, tier);
    restore_generators(std::span(selected).subspan(known), pattern, fit.shapes);
  }
  return selected;
}

namespace {

std::vector<Case> select_generated(const BackendInfo& backend, const std::vector<std::string>& patterns,
                                   Tier tier) {
  const Fit fit = fit_for(backend);
  if (backend.limits.cases.empty()) return select_cases(patterns, tier, fit);
  std::vector<Case> taken;
  // A mistyped pattern would quietly shrink the suite, so each is held to all the tiers.
  at_origin("the cases that " + backend.name + " takes",
            [&] { taken = select_cases(backend.limits.cases, Tier::full, fit); });
  if (!patterns.empty()) return select_cases(patterns, tier, fit);
  std::erase_if(taken, [&](const Case& candidate) { return candidate.aim.tier > tier; });
  if (taken.empty())
    throw UsageError(
        fmt::format("{} takes no case of the {} tier: use a higher one", backend.name, name_of(tier)));
  return taken;
}

}  // namespace

std::vector<Case> select_for(const BackendInfo& backend, const std::vector<std::string>& patterns, Tier tier,
                             const Reach& reach, uint64_t seed) {
  std::vector<std::string> generated;
  std::vector<Case> replayed;
  std::vector<std::string> left_out;
  for (const std::string& pattern : patterns) {
    if (normalized(pattern).starts_with('!')) {
      left_out.push_back(normalized_pattern(normalized(pattern).substr(1)));
    } else if (names_case_file(pattern)) {
      replayed.push_back(case_from_file(pattern));
    } else {
      generated.push_back(pattern);
    }
  }
  if (generated.empty() && !replayed.empty()) {
    if (reach.explore > 0 || !reach.shapes.empty())
      throw UsageError("a case file has its own shape: name generated cases to run others");
    return replayed;
  }
  std::vector<Case> cases = select_generated(backend, generated, tier);
  std::erase_if(cases, [&](const Case& test) {
    return std::ranges::any_of(left_out,
                               [&](const std::string& pattern) { return selects(pattern, test.id); });
  });
  if (cases.empty()) throw UsageError(fmt::format("'!{}' leaves no case", join(left_out, "' with '!")));
  cases = within_reach(std::move(cases), generated.empty() ? backend.limits.cases : generated, reach, seed);
  cases.insert(cases.end(), replayed.begin(), replayed.end());
  return cases;
}

const Case* CasesById::find(const std::string& id) {
  const auto learn = [&](const Fit& fit, const std::string& ending) {
    for (const Case& test : candidates_for({id}, fit)) {
      if (test.id.ends_with(ending)) known_.try_emplace(test.id, test);
    }
  };
  if (!known_.contains(id)) learn({}, "");
  // Each fit has hundreds, so only the likely neighbours are kept.
  if (!known_.contains(id)) learn(fit_named_by(id), id.substr(id.rfind('/') + 1));
  if (!known_.contains(id)) {
    if (std::optional<Case> test = at_shape_in_id(id)) known_.emplace(id, *std::move(test));
  }
  const auto found = known_.find(id);
  return found == known_.end() ? nullptr : &found->second;
}

bool takes(const BackendInfo& backend, std::string_view id) {
  const std::vector<std::string>& patterns = backend.limits.cases;
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return selects(normalized_pattern(pattern), id);
         });
}

}  // namespace fpconform
