#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <map>

#include "reports/coverage_text.h"
#include "reports/files.h"
#include "reports/summary.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

// CI pages take about a megabyte.
constexpr size_t kMostFindings = 10;
constexpr size_t kMostRows = 25;

// Text that is not ours goes into a code span, in which nothing is markup, a link or a mention.
std::string code(std::string_view raw) {
  const std::string text = printable(or_none(raw));
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += fence;
  const char* const gap = fence.size() > 1 ? " " : "";
  return fence + gap + text + gap + fence;
}

// A bar ends a table's cell even inside a code span.
std::string cell(std::string_view raw) { return boost::replace_all_copy(code(raw), "|", "\\|"); }

std::string_view mark_of(ExitCode exit_code) {
  if (exit_code == ExitCode::passed) return "✅";
  return exit_code == ExitCode::nothing_judged ? "⚠️" : "❌";
}

std::string more(size_t total, size_t shown) {
  return total > shown ? fmt::format("\nAnd {} more, which the HTML report lists.\n", total - shown) : "";
}

std::string backends_table(const RunReport& report) {
  std::string text =
      "\n| Backend | Target | Device | Versions | Accumulator | Evidence |\n|---|---|---|---|---|---|\n";
  for (const BackendInfo& backend : report.backends) {
    if (!backend.available) {
      text += fmt::format("| {} | | {} | | | unavailable |\n", cell(backend.name), cell(backend.reason));
      continue;
    }
    const std::vector<std::string> versions = pair_texts(backend.versions, " ");
    text += fmt::format("| {} | {} | {} | {} | {} | {} |\n", cell(backend.name), cell(backend.target),
                        cell(backend.device), cell(join(versions, ", ")),
                        cell(backend.declaration.entries().front().second), name_of(backend.evidence));
  }
  return text;
}

std::string counts_table(const RunReport& report) {
  const std::vector<Standing> columns = standings_in(report);
  std::string text = "\n| Backend |";
  std::string rule = "|---|";
  for (const Standing& column : columns) {
    text += fmt::format(" {} |", label_of(column));
    rule += "--:|";
  }
  text += "\n" + rule + "\n";
  std::map<std::pair<std::string, Standing>, int64_t> counts;
  for (const Result& result : report.results) ++counts[{result.backend, standing_of(result)}];
  for (const BackendInfo& backend : report.backends) {
    text += "| " + cell(backend.name) + " |";
    for (const Standing& column : columns) text += fmt::format(" {} |", counts[{backend.name, column}]);
    text += "\n";
  }
  return text;
}

std::string probes_and_coverage(const RunReport& report) {
  std::string text;
  for (const BackendInfo& backend : report.backends) {
    if (!backend.probed.empty())
      text +=
          fmt::format("\n| Probe of {} | Measured | Declared | |\n|---|---|---|---|\n", cell(backend.name));
    for (const ProbeRow& row : backend.probed) {
      const char* const stress = row.agreement == Agreement::agrees ? "" : "**";
      text += fmt::format("| {} | {} | {} | {}{}{} |\n", cell(row.question), cell(row.measured),
                          cell(row.declared), stress, name_of(row.agreement), stress);
    }
    if (const std::vector<CoverGroup> groups = coverage_of(report, backend.name); !groups.empty())
      text += fmt::format("\nCoverage of {}: {}.\n", code(backend.name), coverage_headline(groups));
  }
  return text;
}

std::string findings_text(const RunReport& report) {
  const std::vector<std::vector<const Result*>> findings = findings_of(report);
  std::string text;
  for (size_t i = 0; i < std::min(findings.size(), kMostFindings); ++i) {
    const Result& first = *findings[i].front();
    // No printable text has a line break, so none can leave an indented block.
    text += fmt::format("\n### Finding {}: {} case(s) on {}\n\n    {} {}   {}\n", i + 1, findings[i].size(),
                        code(first.backend), name_of(first.status), printable(first.id), headline(first));
    for (const std::string& line : explanation(first)) text += "      " + line + "\n";
  }
  return text + more(findings.size(), kMostFindings);
}

}  // namespace

std::string markdown_report(const RunReport& report, const std::string& name) {
  std::string text = fmt::format("## {} {}: {}\n\n{}\n\n", mark_of(report.exit_code),
                                 name.empty() ? "fpconform" : code(name), outcome_text(report.exit_code),
                                 counts_text(report));
  std::vector<std::string> facts;
  for (const auto& [label, value] : facts_of(report)) facts.push_back(label + " " + code(value));
  text += join(facts, " · ") + "\n\n";
  for (const Caveat& caveat : caveats_of(report))
    text += fmt::format("- **{}.** {}{}\n", caveat.title, caveat.text,
                        caveat.subject.empty() ? "" : " " + code(caveat.subject));
  text += backends_table(report) + counts_table(report) + probes_and_coverage(report) + findings_text(report);
  std::string waivers;
  for (const AppliedWaiver& waiver : report.waivers) {
    if (waiver.cases > 0)
      waivers += fmt::format("- {} case(s) on {} by {}: {}\n", waiver.cases, code(waiver.backend),
                             code(waiver.name), code(waiver.reason));
  }
  return text + (waivers.empty() ? "" : "\n### Waivers\n\n" + waivers);
}

std::string markdown_report(const Comparison& comparison) {
  std::string text =
      fmt::format("## {} fpconform: {}\n\n{} against the baseline {}. {}\n\n", mark_of(comparison.exit_code),
                  comparison.outcome(), code(comparison.after_name), code(comparison.before_name),
                  comparison.counts_text());
  for (const std::string& note : comparison.notes) text += "- " + code(note) + "\n";
  if (!comparison.environment.empty()) text += "\n| Environment | Before | After |\n|---|---|---|\n";
  for (const Difference& each : comparison.environment)
    text += fmt::format("| {} | {} | {} |\n", cell(each.key), cell(each.before), cell(each.after));
  for (const auto& [kind, changes] : comparison.groups) {
    text += fmt::format("\n### {}: {}\n\n| Case | Backend | Change |\n|---|---|---|\n", name_of(kind),
                        changes.size());
    for (const Change& change : std::span(changes).first(std::min(changes.size(), kMostRows)))
      text += fmt::format("| {} | {} | {} |\n", cell(change.latest().id), cell(change.latest().backend),
                          cell(change.text()));
    text += more(changes.size(), kMostRows);
  }
  return text;
}

}  // namespace fpconform
