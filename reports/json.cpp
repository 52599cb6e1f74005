#include <cmath>

#include "reports/coverage_text.h"
#include "reports/files.h"
#include "reports/json_fields.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

Json object_of(const Properties& properties) {
  Json object = Json::object();
  for (const auto& [key, value] : properties) object[key] = value;
  return object;
}

// Values are text, since JSON has no NaN, no infinity and no reliable -0.
Json json_of(const Format& format, Code code) {
  return {{"bits", hex_code(format, code)},
          {"value", format.is_valid(code) ? number_text(decode(format, code)) : "invalid"}};
}

Json json_of(const Element& element) {
  Json json{{"name", element.name}, {"format", element.format->name}};
  json.update(json_of(*element.format, element.code));
  return json;
}

Json json_of(const Mismatch& mismatch) {
  const Format& format = *mismatch.got.format;
  const Acceptance& set = mismatch.expected;
  Json expected{{"nan", set.nan}};
  if (set.has_range()) {
    expected["low"] = json_of(format, code_at(format, set.low));
    expected["high"] = json_of(format, code_at(format, set.high));
  }
  if (set.ends != Acceptance::kFar)
    expected["magnitudes_from"] = json_of(format, static_cast<Code>(set.ends));
  if (set.also != Acceptance::kFar) expected["also"] = json_of(format, code_at(format, set.also));
  Json inputs = Json::array();
  for (const Element& input : mismatch.inputs) inputs.push_back(json_of(input));
  return {{"part", mismatch.part},
          {"got", json_of(mismatch.got)},
          {"expected", expected},
          {"exact", number_text(mismatch.exact)},
          {"bound", number_text(mismatch.bound)},
          {"inputs", inputs},
          {"symptoms", mismatch.symptoms.names()}};
}

Json failure_of(const Result& result) {
  const Verdict& verdict = result.verdict;
  Json findings = Json::array();
  for (const auto& [symptoms, count] : verdict.findings)
    findings.push_back({{"symptoms", symptoms.names()}, {"count", count}});
  Json examples = Json::array();
  for (const Mismatch& mismatch : verdict.mismatches) examples.push_back(json_of(mismatch));
  return {{"wrong", verdict.wrong},
          {"part", result.failed_part},
          {"variant", result.failed_variant},
          {"findings", findings},
          {"examples", examples},
          {"where", verdict.where},
          {"notes", verdict.notes},
          {"largest_error", verdict.largest_error},
          {"largest_relative_error", verdict.largest_relative_error}};
}

Json json_of(const BackendInfo& backend) {
  if (!backend.available)
    return {{"name", backend.name},
            {"device_number", backend.device_number},
            {"available", false},
            {"reason", backend.reason}};
  Json json{{"name", backend.name},
            {"device_number", backend.device_number},
            {"available", true},
            {"target", backend.target},
            {"device", backend.device},
            {"evidence", name_of(backend.evidence)},
            {"build", backend.build},
            {"libraries", backend.libraries},
            {"board", backend.board},
            {"versions", object_of(backend.versions)},
            {"limits", object_of(backend.limits.entries())},
            {"notes", backend.notes},
            {"documented", backend.documented},
            {"declaration", object_of(backend.declaration.entries())}};
  for (const ProbeRow& row : backend.probed) {
    json["probed"].push_back({{"question", row.question},
                              {"measured", row.measured},
                              {"declared", row.declared},
                              {"agreement", name_of(row.agreement)}});
  }
  return json;
}

// The bins are pairs, since the keys of an object have no order.
Json json_of(const CoverGroup& group) {
  Json bins = Json::array();
  for (const Bin& bin : group.bins) bins.push_back(Json::array({bin.name, hits_of(bin)}));
  return {{"family", group.family},
          {"kernel", group.kernel},
          {"inputs", group.inputs},
          {"examined", group.examined},
          {"bins", bins}};
}

// Appends a key whose list has one item a line.
void append_list(std::string& text, std::string_view key, const std::vector<std::string>& lines) {
  text.append(",\n \"").append(key).append("\": [");
  for (const std::string& line : lines) text.append(&line == lines.data() ? "\n  " : ",\n  ").append(line);
  text += "\n ]";
}

Json json_of(const AppliedWaiver& waiver) {
  return {{"name", waiver.name},
          {"backend", waiver.backend},
          {"reason", waiver.reason},
          {"origin", waiver.origin},
          {"cases", waiver.cases},
          {"patterns", waiver.patterns},
          {"implementations", waiver.implementations},
          {"signature", waiver.signature.names()}};
}

Json json_of(const Cause& cause) {
  Json json{{"id", cause.id}, {"text", cause.text}};
  if (cause.share) json["share"] = *cause.share;
  for (const auto& [name, value] : cause.values) {
    if (std::isfinite(value)) json["values"][name] = value;
  }
  if (!cause.facts.empty()) json["facts"] = cause.facts;
  if (!cause.group.empty()) json["group"] = cause.group;
  return json;
}

// Adds the keys that say why a result is no plain pass or failure.
void add_reasons(const Result& result, Json& json) {
  if (!result.reason.empty()) json["reason"] = result.reason;
  if (result.was_withheld) json["withheld"] = true;
  if (result.lacks != Lack::unsaid) json["lacks"] = name_of(result.lacks);
  if (result.was_left_out) json["left_out"] = true;
  if (result.was_terminated) json["terminated"] = true;
  if (result.lacked_device) json["lacked_device"] = true;
  if (result.was_unreadable) json["unreadable"] = true;
}

Json json_of(const Host& host) { return {{"name", host.name}, {"system", host.system}}; }

template <class Item>
Json array_of(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(json_of(item));
  return array;
}

}  // namespace

Json hits_of(const Bin& bin) {
  return bin.kind == BinKind::reachable ? Json(bin.hits) : Json(name_of(bin.kind));
}

Json json_of(const Pictures& pictures) {
  Json grids = Json::array();
  for (const Grid& grid : pictures.grids) {
    grids.push_back({{"kind", name_of(grid.kind)},
                     {"title", grid.title},
                     {"row_step", grid.row_step},
                     {"column_step", grid.column_step},
                     {"rows", grid.rows}});
  }
  return {{"right", pictures.right}, {"errors", pictures.errors}, {"grids", grids}};
}

Json json_of(const Result& result) {
  Json json{{"case", result.id},
            {"backend", result.backend},
            {"target", result.target},
            {"evidence", name_of(result.evidence)},
            {"status", name_of(result.status)},
            {"position", result.position},
            {"seconds", std::round(result.seconds * 1e6) / 1e6}};
  add_reasons(result, json);
  if (!result.implementations.empty()) json["implementations"] = result.implementations;
  if (!result.failed_implementations.empty()) json["failed_implementations"] = result.failed_implementations;
  if (!result.kernel_declarations.empty()) json["kernel_declarations"] = result.kernel_declarations;
  if (!result.file.empty()) json["file"] = result.file;
  if (!result.assumptions.empty()) json["read_as"] = result.assumptions;
  // A failure has its notes with the rest of its account.
  if (!result.verdict.failed() && !result.verdict.notes.empty()) json["notes"] = result.verdict.notes;
  if (!result.checks.empty()) json["checks"] = result.checks;
  if (const Strength& strength = result.verdict.strength; strength.outputs + strength.unjudged > 0) {
    json["strength"] = {{"outputs", strength.outputs},
                        {"pinned", strength.pinned},
                        {"nonzero", strength.nonzero},
                        {"accept_zero", strength.accept_zero},
                        {"caught_error", strength.caught_error()}};
    if (strength.unjudged > 0) json["strength"]["unjudged"] = strength.unjudged;
    if (strength.padding > 0) json["strength"]["padding"] = strength.padding;
  }
  if (!result.digest.empty()) json["digest"] = result.digest;
  const Launches& launches = result.launches;
  if (launches.count > 0) json["launches"] = launches.count;
  if (launches.differing > 0)
    json["varies"] = {{"launches", launches.differing}, {"first", launches.first_difference}};
  if (!result.waivers.empty()) json["waivers"] = result.waivers;
  if (result.verdict.failed()) {
    json["hunts"] = result.hunts;
    json["failure"] = failure_of(result);
  }
  if (result.pictures) json["pictures"] = json_of(*result.pictures);
  if (!result.cause.id.empty()) json["cause"] = json_of(result.cause);
  for (const Onset& onset : result.onsets)
    json["onsets"].push_back({{"axis", onset.axis}, {"passes", onset.passes}, {"fails", onset.fails}});
  for (const auto& [key, value] : result.passes_with)
    json["passes_with"].push_back({{"key", key}, {"value", value}});
  if (const std::optional<Reproducer>& least = result.reproducer) {
    json["reproducer"] = {
        {"shapes", least->shapes}, {"terms", least->terms}, {"file", least->file}, {"replay", least->replay}};
    if (least->example.got.format != nullptr) json["reproducer"]["example"] = json_of(least->example);
  }
  if (!result.rerun.empty()) json["rerun"] = result.rerun;
  if (!result.coverage.empty()) json["coverage"] = array_of(result.coverage);
  return json;
}

Json heading_of(const RunReport& report) {
  Json counts = Json::object();
  for (size_t i = 0; i < kNames<Status>.size(); ++i)
    counts[kNames<Status>[i]] = report.count(static_cast<Status>(i));
  Json lacks = Json::object();
  for (size_t i = 0; i < kNames<Lack>.size(); ++i)
    lacks[kNames<Lack>[i]] = report.count(static_cast<Lack>(i));
  Json json{{"format", kResultsFormat},
            {"fpconform", report.version},
            {"complete", report.complete()},
            {"exit_code", static_cast<int>(report.exit_code)},
            {"tier", name_of(report.tier)},
            {"seed", report.seed},
            {"patterns", report.patterns},
            {"selection", report.selection},
            {"repeat", report.repeat},
            {"duration", report.duration},
            {"required_targets", report.required_targets},
            {"unmet_requirements", report.unmet_requirements},
            {"planned", report.planned},
            {"counts", counts},
            {"lacks", lacks},
            {"seconds", std::round(report.seconds * 1e3) / 1e3},
            {"started", report.started},
            {"hosts", array_of(report.hosts)},
            {"backends", array_of(report.backends)},
            {"waivers", array_of(report.waivers)}};
  if (report.from_files) json["tier"] = json["seed"] = nullptr;
  if (const Shard shard = report.shard; !shard.is_whole())
    json["shard"] = {{"index", shard.index}, {"count", shard.count}, {"selected", report.selected}};
  if (report.reach.explore > 0) json["explore"] = report.reach.explore;
  if (!report.reach.shapes.empty()) json["shapes"] = report.reach.shapes;
  if (!report.faults.empty()) json["faults"] = report.faults;
  if (report.cut_short) json["cut_short"] = true;
  if (report.budget > 0) json["budget"] = report.budget;
  if (!report.met_by_emulation.empty()) json["met_by_emulation"] = report.met_by_emulation;
  if (report.counts_coverage) json["counts_coverage"] = true;
  if (report.is_qualification) json["qualification"] = true;
  for (const auto& [backend, id] : report.never_run)
    json["never_run"].push_back({{"case", id}, {"backend", backend}});
  return json;
}

std::string line_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// One result a line, which suits grep and diff, and needs no tree of the whole run in memory.
std::string json_report(const RunReport& report) {
  std::string text = heading_of(report).dump(1, ' ', false, Json::error_handler_t::replace);
  text.resize(text.rfind('\n'));
  if (report.counts_coverage) {
    std::vector<std::string> totals;
    for (const BackendInfo& backend : report.backends) {
      for (const CoverGroup& group : coverage_of(report, backend.name)) {
        Json total{{"backend", backend.name}};
        total.update(json_of(group));
        totals.push_back(line_of(total));
      }
    }
    append_list(text, "coverage", totals);
  }
  append_list(text, "results",
              texts_of(report.results, [](const Result& result) { return line_of(json_of(result)); }));
  return text + "\n}\n";
}

}  // namespace fpconform
