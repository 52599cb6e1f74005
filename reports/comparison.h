#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "framework/result.h"
#include "framework/setup.h"

namespace fpconform {

// The first three fail a comparison.
enum class ChangeKind : uint8_t {
  regression,
  lost_support,
  vanished,
  fix,
  bits,
  other,
  gained_support,
  added
};
template <>
inline constexpr auto kNames<ChangeKind> =
    std::array{"regressions",   "lost support",   "vanished", "fixes", "passing outputs whose bits changed",
               "other changes", "gained support", "new cases"};

constexpr bool fails_comparison(ChangeKind kind) { return kind <= ChangeKind::vanished; }

// One of the two results may be null.
struct Change {
  const Result* before;
  const Result* after;

  const Result& latest() const { return after != nullptr ? *after : *before; }
  // "pass -> fail: 3 of 756 differ"
  std::string text() const;
};

struct ChangeGroup {
  ChangeKind kind;
  std::vector<Change> changes;
};

// It points into the two reports.
struct Comparison {
  std::string before_name;
  std::string after_name;
  std::vector<Difference> environment;
  std::vector<std::string> notes;
  std::vector<ChangeGroup> groups;  // none is empty
  int64_t unchanged = 0;
  int64_t still_failing = 0;  // among the unchanged
  ExitCode exit_code = ExitCode::passed;

  std::string_view outcome() const;
  // "regressions: 2, fixes: 1, unchanged: 1047"
  std::string counts_text() const;
};

Comparison compare(const RunReport& before, const std::string& before_name, const RunReport& after,
                   const std::string& after_name);

}  // namespace fpconform
