#include <fmt/format.h>

#include <set>

#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

constexpr size_t kMostChanges = 10;

// One regression of each cause, with what it takes to run it again.
std::string regressions_in_full(const std::vector<Change>& changes) {
  std::string text;
  std::set<std::string> shown;
  for (const Change& change : changes) {
    const Result& result = change.latest();
    if (result.cause.id.empty() || shown.size() == kMostChanges || !shown.insert(result.finding_key()).second)
      continue;
    text += fmt::format("  cause     {}\n  rerun     {}\n", printable(result.cause.text),
                        printable(result.rerun));
  }
  return text;
}

}  // namespace

std::string comparison_table(const Comparison& comparison, const TerminalStyle& style) {
  std::string text =
      fmt::format("{} -> {}\n\nenvironment{}\n", printable(comparison.before_name),
                  printable(comparison.after_name), comparison.environment.empty() ? ": the same" : "");
  for (const Difference& each : comparison.environment)
    text += "  " +
            printable(fmt::format("{}: {} -> {}", each.key, or_none(each.before), or_none(each.after))) +
            "\n";
  for (const std::string& note : comparison.notes) text += printable(note) + "\n";
  for (const auto& [kind, changes] : comparison.groups) {
    text += fmt::format("\n{}: {}\n", name_of(kind), changes.size());
    const size_t shown = style.verbose ? changes.size() : std::min(changes.size(), kMostChanges);
    for (const Change& change : std::span(changes).first(shown)) {
      text += fmt::format("  {} on {}   {}\n", printable(change.latest().id),
                          printable(change.latest().backend), change.text());
    }
    if (shown < changes.size())
      text += fmt::format("  and {} more, which --verbose lists\n", changes.size() - shown);
    if (kind == ChangeKind::regression) text += regressions_in_full(changes);
  }
  return text + fmt::format("\n{}: {}\n", outcome_in_color(comparison.outcome(), comparison.exit_code, style),
                            comparison.counts_text());
}

}  // namespace fpconform
