// The page is reports/page/. This file gives it its data, in which all text is already worded and printable.

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <map>
#include <set>
#include <unordered_map>

#include "reports/coverage_text.h"
#include "reports/files.h"
#include "reports/json_fields.h"
#include "reports/page_parts.h"
#include "reports/summary.h"
#include "reports/terminal.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

// Beyond these, a wrong result has its headline, its cause and its command. They keep the page quick to open.
constexpr int64_t kMostInFull = 2000;
constexpr int kNeverRun = kNames<Status>.size();

// The page's list of statuses goes on after kNeverRun with what an unsupported case lacks.
int status_on_page(const Result& result) {
  const auto [status, lack] = standing_of(result);
  return lack == Lack::unsaid ? static_cast<int>(status) : kNeverRun + 1 + static_cast<int>(lack);
}

// Holds each text once, and gives its index.
class TextTable {
 public:
  size_t operator()(const std::string& text) {
    const auto [place, added] = index_.try_emplace(text, texts_.size());
    if (added) texts_.push_back(printable(text));
    return place->second;
  }
  const std::vector<std::string>& texts() const { return texts_; }

 private:
  std::unordered_map<std::string, size_t> index_;
  std::vector<std::string> texts_;
};

std::vector<std::string> printed(const std::vector<std::string>& texts) { return texts_of(texts, printable); }

Json pairs_of(const Properties& properties) {
  Json pairs = Json::array();
  for (const auto& [key, value] : properties) pairs.push_back(printed({key, value}));
  return pairs;
}

class PageData {
 public:
  PageData(std::span<const RunReport> runs, const std::vector<std::string>& names,
           const Comparison* comparison, Spelling spelling)
      : spelling_(spelling) {
    int64_t columns = 0;
    for (const RunReport& run : runs) columns += std::ssize(run.backends);
    in_full_per_column_ = kMostInFull / std::max<int64_t>(columns, 1);
    for (size_t i = 0; i < runs.size(); ++i) add_run(runs[i], names[i]);
    if (comparison != nullptr) add_comparison(*comparison);
  }

  Json take() {
    return {{"statuses", kNames<Status>},     {"runs", std::move(runs_)},
            {"columns", std::move(columns_)}, {"comparison", std::move(comparison_)},
            {"cases", printed(cases_)},       {"texts", texts_.texts()}};
  }

 private:
  // `verify` can give one id twice, and each needs a row.
  size_t row_for(const std::string& id, std::set<size_t>& taken) {
    std::vector<size_t>& rows = rows_by_id_[id];
    for (const size_t row : rows) {
      if (taken.insert(row).second) return row;
    }
    rows.push_back(cases_.size());
    taken.insert(cases_.size());
    cases_.push_back(id);
    return rows.back();
  }

  Json cell_of(const Result& result, size_t row, bool in_full) {
    std::vector<std::string> lines = explanation(result, spelling_);
    if (!in_full && result.verdict.failed())
      std::erase_if(lines, [](const std::string& line) {
        return !line.starts_with("cause ") && !line.starts_with("rerun ");
      });
    if (!result.waivers.empty()) lines.push_back("waiver    " + join(result.waivers, ", "));
    if (!result.checks.empty()) lines.push_back("checks    " + join(result.checks, ", "));
    if (!in_full && result.verdict.failed())
      lines.emplace_back("more      in the JSON report, or by running it again");
    std::vector<size_t> indices;
    indices.reserve(lines.size());
    for (const std::string& line : lines) indices.push_back(texts_(line));
    Json cell = Json::array({row, status_on_page(result), texts_(headline(result)), indices,
                             result.launches.differing > 0 ? "varies" : printable(result.digest)});
    if (in_full && result.pictures) {
      Pictures pictures = *result.pictures;
      for (Grid& grid : pictures.grids) grid.title = printable(grid.title);
      cell.push_back(json_of(pictures));
    }
    return cell;
  }

  Json cells_of(const RunReport& run, const std::string& backend, const std::set<const Result*>& leading) {
    Json cells = Json::array();
    std::set<size_t> taken;
    std::map<bool, int64_t> shown;  // waived results must not crowd out failures
    for (const Result& result : run.results) {
      if (result.backend != backend) continue;
      const size_t row = row_for(result.id, taken);
      places_[&result] = {columns_.size(), row};
      const bool in_full =
          result.verdict.failed() && shown[result.status == Status::waived]++ < in_full_per_column_;
      cells.push_back(cell_of(result, row, in_full || leading.contains(&result)));
    }
    for (const auto& [name, id] : run.never_run) {
      if (name == backend)
        cells.push_back(Json::array(
            {row_for(id, taken), kNeverRun, texts_("the run was interrupted"), Json::array(), ""}));
    }
    return cells;
  }

  Json coverage_in(const RunReport& run, const BackendInfo& backend) {
    const std::vector<CoverGroup> groups = coverage_of(run, backend.name);
    if (groups.empty()) return nullptr;
    Json listed = Json::array();
    for (const CoverGroup& group : groups) {
      if (group.bins.empty()) continue;
      Json bins = Json::array();
      for (const Bin& bin : group.bins) bins.push_back(Json::array({texts_(bin.name), hits_of(bin)}));
      listed.push_back({{"family", printable(group.family)},
                        {"kernel", printable(group.kernel)},
                        {"inputs", group.inputs},
                        {"examined", group.examined},
                        {"bins", bins}});
    }
    return {{"headline", coverage_headline(groups)},
            {"notes", coverage_notes(groups, backend)},
            {"groups", listed}};
  }

  void add_column(const RunReport& run, const BackendInfo& backend, const std::set<const Result*>& leading) {
    const auto [declared, open] = declaration_text(backend.declaration);
    Json waivers = Json::array();
    for (const AppliedWaiver& waiver : run.waivers) {
      if (waiver.backend != backend.name || waiver.cases == 0) continue;
      waivers.push_back({{"name", printable(waiver.name)},
                         {"reason", printable(waiver.reason)},
                         {"origin", printable(waiver.origin)},
                         {"cases", waiver.cases}});
    }
    Json probed = Json::array();
    for (const ProbeRow& row : backend.probed)
      probed.push_back(
          printed({row.question, row.measured, row.declared, std::string(name_of(row.agreement))}));
    Strength strength;
    for (const Result& result : run.results) {
      if (result.backend == backend.name) strength.add(result.verdict.strength);
    }
    columns_.push_back({{"run", runs_.size()},
                        {"name", printable(backend.name)},
                        {"family", printable(backend.plain_name())},
                        {"available", backend.available},
                        {"reason", printable(backend.reason)},
                        {"target", printable(backend.target)},
                        {"device", printable(backend.device)},
                        {"evidence", name_of(backend.evidence)},
                        {"versions", pairs_of(backend.versions)},
                        {"limits", pairs_of(backend.limits.entries())},
                        {"notes", printed(backend.notes)},
                        {"declared", declared},
                        {"open", open},
                        {"outputs", strength.outputs},
                        {"pinned", pinned_percent(strength)},
                        {"unjudged", strength.unjudged},
                        {"waivers", waivers},
                        {"probed", probed},
                        {"coverage", coverage_in(run, backend)},
                        {"cells", cells_of(run, backend.name, leading)}});
  }

  void add_run(const RunReport& run, const std::string& name) {
    const std::vector<std::vector<const Result*>> findings = findings_of(run);
    std::set<const Result*> leading;
    for (const std::vector<const Result*>& finding : findings) leading.insert(finding.front());
    for (const BackendInfo& backend : run.backends) add_column(run, backend, leading);

    Json listed = Json::array();
    for (const std::vector<const Result*>& finding : findings) {
      const Result& first = *finding.front();
      std::vector<size_t> rows;
      rows.reserve(finding.size());
      for (const Result* result : finding) rows.push_back(places_.at(result).second);
      const std::string title = first.cause.id.empty() ? headline(first) : printable(first.cause.text);
      listed.push_back(
          {{"cause", first.cause.id.empty() ? std::string(name_of(first.status)) : printable(first.cause.id)},
           {"title", first.cause.id == "unknown"
                         ? printable(first.operation() +
                                     (first.cause.group.empty() ? "" : " (" + first.cause.group + ")")) +
                               ": " + title
                         : title},
           {"column", places_.at(&first).first},
           {"rows", rows}});
    }
    Json caveats = Json::array();
    for (const Caveat& caveat : caveats_of(run))
      caveats.push_back(printed({caveat.title, caveat.text, caveat.subject}));
    runs_.push_back({{"name", printable(name)},
                     {"outcome", outcome_text(run.exit_code)},
                     {"exit", static_cast<int>(run.exit_code)},
                     {"seed", std::to_string(run.seed)},
                     {"qualifies", run.is_qualification},
                     {"facts", pairs_of(facts_of(run))},
                     {"caveats", caveats},
                     {"findings", listed}});
  }

  void add_comparison(const Comparison& comparison) {
    Json environment = Json::array();
    for (const Difference& each : comparison.environment)
      environment.push_back(printed({each.key, or_none(each.before), or_none(each.after)}));
    Json groups = Json::array();
    for (const auto& [kind, changes] : comparison.groups) {
      Json listed = Json::array();
      for (const Change& change : changes) {
        const auto [column, row] = places_.at(&change.latest());
        listed.push_back(Json::array({column, row, texts_(change.text())}));
      }
      groups.push_back({{"name", name_of(kind)}, {"fails", fails_comparison(kind)}, {"changes", listed}});
    }
    comparison_ = {{"outcome", comparison.outcome()},    {"exit", static_cast<int>(comparison.exit_code)},
                   {"counts", comparison.counts_text()}, {"notes", printed(comparison.notes)},
                   {"environment", environment},         {"groups", groups}};
  }

  int64_t in_full_per_column_ = 0;
  TextTable texts_;
  std::vector<std::string> cases_;
  std::unordered_map<std::string, std::vector<size_t>> rows_by_id_;
  std::unordered_map<const Result*, std::pair<size_t, size_t>> places_;  // column and row
  Json runs_ = Json::array();
  Json columns_ = Json::array();
  Json comparison_;
  Spelling spelling_;
};

}  // namespace

std::string html_report(std::span<const RunReport> runs, const std::vector<std::string>& names,
                        const Comparison* comparison, Spelling spelling) {
  // For viewers that run no scripts, as some CI servers and mail programs do.
  std::string plain = comparison == nullptr ? "" : comparison_table(*comparison, {}) + "\n";
  for (const RunReport& run : runs) plain += terminal_report(run, {.spelling = spelling}) + "\n";
  // Without a "<", no text can end its element or start another.
  plain = boost::replace_all_copy(boost::replace_all_copy(plain, "&", "&amp;"), "<", "&lt;");
  const std::string data =
      boost::replace_all_copy(line_of(PageData(runs, names, comparison, spelling).take()), "<", "\\u003c");
  return fmt::format(fmt::runtime(kPageFrame), fmt::arg("style", kPageStyle), fmt::arg("script", kPageScript),
                     fmt::arg("plain", plain), fmt::arg("data", data));
}

}  // namespace fpconform
