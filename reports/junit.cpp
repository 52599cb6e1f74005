#include <fmt/format.h>

#include <pugixml.hpp>
#include <sstream>

#include "reports/files.h"
#include "reports/summary.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

void set(pugi::xml_node node, const char* name, std::string_view value) {
  node.append_attribute(name).set_value(printable(value).c_str());
}

pugi::xml_node add_testcase(pugi::xml_node suite, const std::string& group, const std::string& name,
                            double seconds) {
  const pugi::xml_node testcase = suite.append_child("testcase");
  set(testcase, "classname", group);
  set(testcase, "name", name);
  set(testcase, "time", fmt::format("{:.6f}", seconds));
  return testcase;
}

// JUnit has three outcomes. Whatever is neither a pass nor a failure is a skip, so that it never looks like a
// pass.
void add_result(pugi::xml_node suite, const Result& result, Spelling spelling) {
  pugi::xml_node testcase =
      add_testcase(suite, result.backend + "." + result.operation(), result.id, result.seconds);
  if (result.status == Status::pass) return;
  const bool died = result.status == Status::crash || result.status == Status::timeout;
  if (!fails_run(result.status)) {
    const std::string lack =
        result.lacks == Lack::unsaid ? "" : fmt::format(" ({})", label_of(standing_of(result)));
    set(testcase.append_child("skipped"), "message",
        fmt::format("{}{}: {}", name_of(result.status), lack, headline(result)));
    return;
  }
  const pugi::xml_node outcome = testcase.append_child(died ? "error" : "failure");
  set(outcome, "type", name_of(result.status));
  set(outcome, "message", headline(result));
  outcome.text().set(join(explanation(result, spelling), "\n").c_str());
}

void add_probe_row(pugi::xml_node suite, const std::string& backend, const ProbeRow& row) {
  pugi::xml_node testcase = add_testcase(suite, backend + ".probe", row.question, 0);
  if (row.agreement == Agreement::agrees) return;
  set(testcase.append_child(row.agreement == Agreement::differs ? "failure" : "skipped"), "message",
      fmt::format("{}: {}", name_of(row.agreement), probe_row_text(row)));
}

void add_properties(pugi::xml_node suite, const RunReport& report, const BackendInfo& backend) {
  Properties properties{{"format", "1"},
                        {"fpconform", report.version},
                        {"complete", report.complete() ? "true" : "false"},
                        {"tier", report.from_files ? "" : std::string(name_of(report.tier))},
                        {"seed", report.from_files ? "" : std::to_string(report.seed)},
                        {"patterns", join(report.patterns, " ")},
                        {"shard", report.shard.text()},
                        {"target", backend.target},
                        {"device", backend.device},
                        {"evidence", std::string(name_of(backend.evidence))}};
  for (const auto& [library, version] : backend.versions)
    properties.emplace_back("version." + library, version);
  for (const auto& [key, value] : backend.declaration.entries())
    properties.emplace_back("declare." + key, value);
  for (const std::string& note : backend.notes) properties.emplace_back("note", note);
  for (const Caveat& caveat : verdict_caveats_of(report))
    properties.emplace_back("note", caveat.text + (caveat.subject.empty() ? "" : " " + caveat.subject));
  pugi::xml_node list = suite.append_child("properties");
  for (const auto& [name, value] : properties) {
    const pugi::xml_node property = list.append_child("property");
    set(property, "name", name);
    set(property, "value", value);
  }
}

// What fails a run without being any case's result must still turn a CI page red.
void add_run_failures(pugi::xml_node root, const RunReport& report) {
  const bool is_cut_by_budget = report.is_qualification && report.left_out() > 0;
  if (report.complete() && !is_cut_by_budget && report.faults.empty() && report.unmet_requirements.empty())
    return;
  const pugi::xml_node suite = root.append_child("testsuite");
  set(suite, "name", "fpconform");
  if (!report.complete()) {
    set(add_testcase(suite, "fpconform", "complete", 0).append_child("error"), "message",
        fmt::format("incomplete: interrupted after {} of {} cases", report.results.size(), report.planned));
  }
  if (is_cut_by_budget)
    set(add_testcase(suite, "fpconform", "budget", 0).append_child("error"), "message",
        fmt::format("incomplete: the budget left out {} of {} cases", report.left_out(), report.planned));
  if (!report.faults.empty())
    set(add_testcase(suite, "fpconform", "backends", 0).append_child("error"), "message",
        join(report.faults, "; "));
  if (!report.unmet_requirements.empty()) {
    set(add_testcase(suite, "fpconform", "required-targets", 0).append_child("failure"), "message",
        join(report.unmet_requirements, "; "));
  }
}

void add_counts(pugi::xml_node node) {
  for (const auto& [attribute, element] : {std::pair{"tests", ".//testcase"},
                                           {"failures", ".//failure"},
                                           {"errors", ".//error"},
                                           {"skipped", ".//skipped"}}) {
    set(node, attribute, std::to_string(node.select_nodes(element).size()));
  }
}

}  // namespace

std::string junit_report(const RunReport& report, Spelling spelling) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("testsuites");
  set(root, "name", "fpconform");
  set(root, "time", fmt::format("{:.3f}", report.seconds));
  for (const BackendInfo& backend : report.backends) {
    const pugi::xml_node suite = root.append_child("testsuite");
    set(suite, "name", backend.name);
    double seconds = 0;
    add_properties(suite, report, backend);
    for (const Result& result : report.results) {
      if (result.backend != backend.name) continue;
      add_result(suite, result, spelling);
      seconds += result.seconds;
    }
    for (const ProbeRow& row : backend.probed) add_probe_row(suite, backend.name, row);
    set(suite, "time", fmt::format("{:.3f}", seconds));
  }
  add_run_failures(root, report);
  for (const pugi::xml_node suite : root.children()) add_counts(suite);
  add_counts(root);
  std::ostringstream text;
  document.save(text, " ");
  return text.str();
}

}  // namespace fpconform
