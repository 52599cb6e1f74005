#include "reports/terminal.h"

#include <fmt/format.h>

#include <cctype>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "framework/lists.h"
#include "framework/presets.h"
#include "reports/coverage_text.h"
#include "reports/summary.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

constexpr size_t kFindingsInFull = 12;
constexpr size_t kAlsoByName = 3;
constexpr size_t kMostReadings = 12;
constexpr size_t kMostReasons = 5;
constexpr size_t kMostUncovered = 8;
constexpr size_t kPageWidth = 110;

// Counts things in the order in which they first appear.
template <class Value>
class InOrder {
 public:
  Value& operator[](const std::string& key) {
    const auto [place, added] = index_.try_emplace(key, entries_.size());
    if (added) entries_.emplace_back(key, Value{});
    return entries_[place->second].second;
  }
  const std::vector<std::pair<std::string, Value>>& entries() const { return entries_; }

 private:
  std::map<std::string, size_t> index_;
  std::vector<std::pair<std::string, Value>> entries_;
};

// "  label     item, item, ...", folded between items.
std::string folded(std::string_view label, const std::vector<std::string>& items,
                   std::string_view separator = ", ") {
  if (items.empty()) return {};
  std::string text;
  std::string current = fmt::format("  {:<9} ", label);
  const size_t indent = current.size();
  for (const std::string& item : items) {
    if (current.size() > indent && current.size() + item.size() > kPageWidth) {
      text += current.substr(0, current.size() - 1) + "\n";
      current.assign(indent, ' ');
    }
    current += printable(item) + std::string(&item == &items.back() ? "" : separator);
  }
  return text + current + "\n";
}

std::vector<std::string> words_of(const std::string& sentence) {
  std::istringstream stream(sentence);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string describe_backend(const BackendInfo& backend) {
  if (!backend.available)
    return fmt::format("{}: unavailable: {}\n", printable(backend.name), printable(backend.reason));
  if (!backend.routes.empty()) {
    const auto argument_of = [&](const std::string& route) { return route.substr(backend.name.size() + 1); };
    return printable(backend.name) + ":NAME: a stand-in\n" +
           folded("names", texts_of(backend.routes, argument_of));
  }
  std::vector<std::string> facts{"target " + backend.target, std::string(name_of(backend.evidence))};
  if (!backend.device.empty()) facts.push_back(backend.device);
  for (const auto& [library, version] : backend.versions)
    facts.push_back(fmt::format("{} {}", library, version));

  const auto [declared, open] = declaration_text(backend.declaration);
  std::string text = printable(backend.name + ": " + join(facts, ", ")) + "\n";
  for (const std::string& note : backend.notes) text += folded("note", words_of(note), " ");
  const std::vector<std::string> limits = pair_texts(backend.limits.entries(), "=");
  return text + folded("limits", limits) + folded("declared", declared) + folded("left open", open);
}

enum class Color : uint8_t { red = 31, green = 32, yellow = 33 };

std::string painted(std::string_view text, Color color, const TerminalStyle& style) {
  return style.color ? fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(color), text) : std::string(text);
}

class Page {
 public:
  Page(const RunReport& report, const TerminalStyle& style) : report_(report), style_(style) {}

  std::string render() {
    text_ =
        fmt::format("fpconform {}, {}{}{}\n", printable(report_.version),
                    report_.from_files ? "outputs from files"
                                       : fmt::format("{} tier, seed {}", name_of(report_.tier), report_.seed),
                    report_.patterns.empty() ? "" : ", only " + printable(join(report_.patterns, " ")),
                    report_.shard.is_whole() ? "" : ", shard " + report_.shard.text());
    for (const BackendInfo& backend : report_.backends) text_ += describe_backend(backend);
    if (style_.verbose) add_every_result();
    add_assumptions();
    add_notes_of_passes();
    add_failures();
    add_varying();
    for (const BackendInfo& backend : report_.backends) {
      if (backend.available) add_summary(backend);
    }
    for (const BackendInfo& backend : report_.backends) add_bins(backend);
    for (const BackendInfo& backend : report_.backends) {
      if (!backend.probed.empty())
        text_ += fmt::format("\n{}, measured against declared\n{}", printable(backend.name),
                             probe_table(backend.probed, style_));
    }
    add_verdict();
    return std::move(text_);
  }

 private:
  static Color color_of(Status status) {
    if (fails_run(status)) return Color::red;
    return status == Status::pass ? Color::green : Color::yellow;
  }

  void add_title(const Result& result) {
    std::string status(name_of(result.status));
    for (char& letter : status) letter = static_cast<char>(std::toupper(letter));
    text_ +=
        fmt::format("{} {}{}   {}\n", painted(status, color_of(result.status), style_), printable(result.id),
                    report_.backends.size() > 1 ? " on " + printable(result.backend) : "", headline(result));
  }

  void add_every_result() {
    text_ += "\n";
    for (const Result& result : report_.results) add_title(result);
  }

  // A pass rests on these as much as a failure does, which shows them itself.
  void add_assumptions() {
    size_t shown = 0;
    for (const Result& result : report_.results) {
      if (result.assumptions.empty() || fails_run(result.status)) continue;
      if (++shown > kMostReadings && !style_.verbose) {
        text_ += "--verbose shows how the other files were read.\n";
        return;
      }
      text_ += "\n";
      add_title(result);
      text_ += folded("read as", result.assumptions, "; ");
    }
  }

  // Such a note says, for one, that a declared key was not applied. Many cases share each.
  void add_notes_of_passes() {
    std::vector<std::string> notes;
    for (const Result& result : report_.results) {
      if (!result.verdict.failed()) add_new(notes, result.verdict.notes);
    }
    if (!notes.empty()) text_ += "\n";
    for (const std::string& note : notes) text_ += folded("note", words_of(note), " ");
  }

  void add_in_full(const Result& result) {
    text_ += "\n";
    add_title(result);
    for (const std::string& line : explanation(result, style_.spelling)) text_ += "  " + line + "\n";
  }

  // One bug reads as one finding, however many cases it fails.
  void add_failures() {
    if (style_.verbose) {
      for (const Result& result : report_.results) {
        if (fails_run(result.status) || result.status == Status::waived) add_in_full(result);
      }
      return;
    }
    const std::vector<std::vector<const Result*>> findings = findings_of(report_);
    bool abridged = findings.size() > kFindingsInFull;
    for (const std::vector<const Result*>& finding :
         std::span(findings).first(std::min(findings.size(), kFindingsInFull))) {
      add_in_full(*finding.front());
      std::vector<std::string> ids;
      for (size_t i = 1; i < std::min(finding.size(), kAlsoByName + 1); ++i) ids.push_back(finding[i]->id);
      if (finding.size() > kAlsoByName + 1)
        ids.push_back(fmt::format("and {} more", finding.size() - kAlsoByName - 1));
      text_ += folded("also", ids);
      abridged = abridged || !ids.empty();
    }
    if (abridged)
      text_ +=
          fmt::format("\n{} finding(s). {} shows each failure in full.\n", findings.size(), more_detail());
  }

  const char* more_detail() const {
    if (style_.spelling == Spelling::cpp) return "the option json";
    return style_.spelling == Spelling::python ? "check(..., raising=False).html" : "--verbose";
  }

  // Lists the right cases whose bits vary. A failing case says that itself.
  void add_varying() {
    size_t count = 0;
    int64_t launches = 0;
    for (const Result& result : report_.results) {
      launches += result.launches.count;
      if (result.launches.differing == 0 || result.verdict.failed()) continue;
      if (++count <= kAlsoByName || style_.verbose) add_in_full(result);
    }
    if (count > 0 || report_.repeat > 1 || report_.duration > 0)
      text_ += fmt::format("\n{} launches. {} case(s) were right each time, but with different bits.\n",
                           launches, count);
  }

  struct Row {
    std::map<Standing, int64_t> counts;
    Strength strength;
  };

  void add_table(const std::string& backend, const InOrder<Row>& rows) {
    const std::vector<Standing> columns = standings_in(report_);
    const auto width = [](Standing column) { return std::max<size_t>(label_of(column).size(), 5) + 2; };
    size_t first_width = std::max<size_t>(printable(backend).size(), 12);
    for (const auto& [operation, row] : rows.entries())
      first_width = std::max(first_width, printable(operation).size() + 2);
    text_ += fmt::format("\n{:<{}}", printable(backend), first_width);
    for (const Standing& column : columns) text_ += fmt::format("{:>{}}", label_of(column), width(column));
    const bool has_unjudged = std::ranges::any_of(
        rows.entries(), [](const auto& entry) { return entry.second.strength.unjudged > 0; });
    text_ += fmt::format("{:>12}{:>9}{}\n", "outputs", "pinned", has_unjudged ? "    unjudged" : "");
    for (const auto& [operation, row] : rows.entries()) {
      text_ += fmt::format("  {:<{}}", printable(operation), first_width - 2);
      for (const Standing& column : columns) {
        const auto count = row.counts.find(column);
        text_ += count == row.counts.end() ? fmt::format("{:>{}}", "-", width(column))
                                           : painted(fmt::format("{:>{}}", count->second, width(column)),
                                                     color_of(column.first), style_);
      }
      if (row.strength.outputs + row.strength.unjudged > 0)
        text_ += fmt::format("{:>12}{:>8.1f}%", row.strength.outputs, pinned_percent(row.strength));
      if (row.strength.unjudged > 0) text_ += fmt::format("{:>12}", row.strength.unjudged);
      text_ += "\n";
    }
  }

  void add_summary(const BackendInfo& backend) {
    InOrder<Row> rows;
    InOrder<int64_t> kernels;
    InOrder<int64_t> not_run;
    // Operations of which nothing ran share one row.
    std::set<std::string> ran;
    std::vector<std::string> absent;
    for (const Result& result : report_.results) {
      if (result.backend == backend.name && result.evidence != Evidence::none) ran.insert(result.operation());
    }
    Row others;
    for (const Result& result : report_.results) {
      if (result.backend != backend.name) continue;
      const std::string operation = result.operation();
      if (!ran.contains(operation) && !contains(absent, operation)) absent.push_back(operation);
      Row& row = ran.contains(operation) ? rows[operation] : others;
      ++row.counts[standing_of(result)];
      row.strength.add(result.verdict.strength);
      if (result.status == Status::unsupported || result.status == Status::skipped) {
        ++not_run[result.lacks == Lack::unsaid
                      ? result.reason
                      : fmt::format("{}: {}", label_of(standing_of(result)), result.reason)];
      } else {
        for (const std::string& implementation : result.implementations) ++kernels[implementation];
      }
    }
    if (!absent.empty()) rows[absent.size() == 1 ? absent.front() : "others"] = others;
    if (rows.entries().empty()) return;
    add_table(backend.name, rows);
    if (absent.size() > 1) text_ += folded("others", absent);

    std::vector<std::string> names;
    for (const auto& [name, count] : kernels.entries()) names.push_back(fmt::format("{} ({})", name, count));
    text_ += folded("kernels", names);
    add_excuses(backend, not_run);
  }

  // Why cases did not run, and why failures were let through.
  void add_excuses(const BackendInfo& backend, const InOrder<int64_t>& not_run) {
    std::vector reasons = not_run.entries();
    std::ranges::stable_sort(reasons, std::greater(), &std::pair<std::string, int64_t>::second);
    for (size_t i = 0; i < std::min(reasons.size(), kMostReasons); ++i) {
      text_ += folded(i == 0 ? "not run" : "", {fmt::format("{} x {}", reasons[i].second, reasons[i].first)});
    }
    if (reasons.size() > kMostReasons)
      text_ += folded(
          "", {fmt::format("and {} more reasons: see {}", reasons.size() - kMostReasons, more_detail())});
    for (const AppliedWaiver& waiver : report_.waivers) {
      if (waiver.backend != backend.name || waiver.cases == 0) continue;
      text_ += folded("waiver",
                      words_of(fmt::format("{} x {}: {}", waiver.cases, waiver.name, waiver.reason)), " ");
    }
  }

  void add_bins(const BackendInfo& backend) {
    const std::vector<CoverGroup> groups = coverage_of(report_, backend.name);
    if (groups.empty()) return;
    text_ += fmt::format("\n{}, coverage: {}\n", printable(backend.name), coverage_headline(groups));
    for (const std::string& note : coverage_notes(groups, backend))
      text_ += folded("note", words_of(note), " ");
    if (style_.verbose) {
      text_ += coverage_table(groups);
      return;
    }
    size_t uncovered = 0;
    for (const CoverGroup& group : groups) {
      std::vector<std::string> names;
      for (const Bin& bin : group.bins) {
        if (bin.is_empty()) names.push_back(bin.name);
      }
      if (names.empty() || ++uncovered > kMostUncovered) continue;
      names.front().insert(0, title_of(group) + ": ");
      text_ += folded("empty", names);
    }
    if (uncovered > kMostUncovered)
      text_ += folded(
          "", {fmt::format("and in {} more families: see {}", uncovered - kMostUncovered, more_detail())});
  }

  void add_verdict() {
    text_ += "\n" + run_failures_text(report_);
    for (const Caveat& caveat : verdict_caveats_of(report_))
      text_ += fmt::format("{}: {}{}\n", painted(caveat.title, Color::yellow, style_), caveat.text,
                           caveat.subject.empty() ? "" : " " + printable(caveat.subject));
    text_ +=
        fmt::format("{}: {} in {:.1f} s{}\n",
                    outcome_in_color(outcome_text(report_.exit_code), report_.exit_code, style_),
                    counts_text(report_), report_.seconds,
                    report_.shard.is_whole() ? "" : fmt::format(", in shard {} alone", report_.shard.text()));
  }

  const RunReport& report_;
  const TerminalStyle& style_;
  std::string text_;
};

}  // namespace

std::string terminal_report(const RunReport& report, const TerminalStyle& style) {
  return Page(report, style).render();
}

std::string probe_table(const std::vector<ProbeRow>& rows, const TerminalStyle& style) {
  // What is declared goes below a longer answer, so that it stays in its column.
  constexpr size_t kWidestAnswer = 36;
  size_t question_width = 8;
  size_t answer_width = 8;
  for (const ProbeRow& row : rows) {
    question_width = std::max(question_width, printable(row.question).size());
    if (const size_t width = printable(row.measured).size(); width <= kWidestAnswer)
      answer_width = std::max(answer_width, width);
  }
  const auto line = [&](const std::string& mark, const ProbeRow& row) {
    std::string answer = printable(row.measured);
    if (answer.size() > answer_width) answer += "\n" + std::string(17 + question_width + answer_width, ' ');
    return fmt::format("  {}  {:<{}}  {:<{}}  {}\n", mark, printable(row.question), question_width, answer,
                       answer_width, printable(row.declared));
  };
  constexpr std::array kMarks{std::pair{"CANNOT TELL", Color::yellow}, std::pair{"agrees     ", Color::green},
                              std::pair{"DIFFERS    ", Color::red}};
  std::string text = line(std::string(11, ' '), {"question", "measured", "declared"});
  for (const ProbeRow& row : rows) {
    const auto& [mark, color] = kMarks[static_cast<size_t>(row.agreement)];
    text += line(painted(mark, color, style), row);
  }
  return text;
}

std::string outcome_in_color(std::string_view outcome, ExitCode code, const TerminalStyle& style) {
  if (code == ExitCode::passed) return painted(outcome, Color::green, style);
  return painted(outcome, code == ExitCode::nothing_judged ? Color::yellow : Color::red, style);
}

std::string presets_report() {
  std::string text;
  for (const Preset& preset : presets()) {
    text += fmt::format("{}{}\n  for       {}\n  declares  {}\n  source    {}\n", text.empty() ? "" : "\n",
                        preset.name, preset.what, join(pair_texts(preset.keys, "="), ", "), preset.source);
  }
  return text;
}

std::string devices_report(const std::vector<BackendInfo>& backends) {
  std::string text;
  for (const BackendInfo& backend : backends) text += describe_backend(backend);
  return text;
}

}  // namespace fpconform
