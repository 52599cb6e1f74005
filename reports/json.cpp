#include <cmath>
#include <nlohmann/json.hpp>

#include "reports/files.h"
#include "reports/wording.h"

namespace fpconform {
namespace {

using Json = nlohmann::ordered_json;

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

Json failure_of(const Verdict& verdict) {
  Json findings = Json::array();
  for (const auto& [symptoms, count] : verdict.findings)
    findings.push_back({{"symptoms", symptoms.names()}, {"count", count}});
  Json examples = Json::array();
  for (const Mismatch& mismatch : verdict.mismatches) examples.push_back(json_of(mismatch));
  return {{"wrong", verdict.wrong},
          {"findings", findings},
          {"examples", examples},
          {"where", verdict.where},
          {"notes", verdict.notes}};
}

Json json_of(const Result& result) {
  Json json{{"case", result.id},
            {"backend", result.backend},
            {"target", result.target},
            {"evidence", name_of(result.evidence)},
            {"status", name_of(result.status)},
            {"seconds", std::round(result.seconds * 1e6) / 1e6}};
  if (!result.reason.empty()) json["reason"] = result.reason;
  if (!result.implementations.empty()) json["implementations"] = result.implementations;
  if (!result.failed_implementations.empty()) json["failed_implementations"] = result.failed_implementations;
  if (!result.file.empty()) json["file"] = result.file;
  if (!result.assumptions.empty()) json["read_as"] = result.assumptions;
  if (!result.checks.empty()) json["checks"] = result.checks;
  if (const Strength& strength = result.verdict.strength; strength.outputs > 0) {
    json["strength"] = {{"outputs", strength.outputs},
                        {"pinned", strength.pinned},
                        {"nonzero", strength.nonzero},
                        {"accept_zero", strength.accept_zero},
                        {"caught_error", strength.caught_error()}};
  }
  if (!result.waivers.empty()) json["waivers"] = result.waivers;
  if (result.verdict.failed()) {
    json["hunts"] = result.hunts;
    json["failure"] = failure_of(result.verdict);
  }
  if (!result.cause.id.empty()) json["cause"] = {{"id", result.cause.id}, {"text", result.cause.text}};
  if (const std::optional<Reproducer>& least = result.reproducer) {
    json["reproducer"] = {
        {"shapes", least->shapes}, {"terms", least->terms}, {"file", least->file}, {"replay", least->replay}};
  }
  if (!result.rerun.empty()) json["rerun"] = result.rerun;
  return json;
}

Json json_of(const BackendInfo& backend) {
  if (!backend.available) return {{"name", backend.name}, {"available", false}, {"reason", backend.reason}};
  return {{"name", backend.name},
          {"available", true},
          {"target", backend.target},
          {"device", backend.device},
          {"evidence", name_of(backend.evidence)},
          {"versions", object_of(backend.versions)},
          {"limits", object_of(backend.limits.entries())},
          {"notes", backend.notes},
          {"documented", backend.documented},
          {"declaration", object_of(backend.declaration.entries())}};
}

Json json_of(const AppliedWaiver& waiver) {
  return {{"name", waiver.name},
          {"backend", waiver.backend},
          {"reason", waiver.reason},
          {"origin", waiver.origin},
          {"cases", waiver.cases}};
}

template <class Item>
Json array_of(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(json_of(item));
  return array;
}

}  // namespace

std::string json_report(const RunReport& report) {
  Json counts = Json::object();
  for (size_t i = 0; i < kNames<Status>.size(); ++i)
    counts[kNames<Status>[i]] = report.count(static_cast<Status>(i));
  Json json{{"format", 1},
            {"fpconform", report.version},
            {"complete", report.complete()},
            {"exit_code", static_cast<int>(report.exit_code)},
            {"tier", name_of(report.tier)},
            {"seed", report.seed},
            {"patterns", report.patterns},
            {"required_targets", report.required_targets},
            {"unmet_requirements", report.unmet_requirements},
            {"planned", report.planned},
            {"counts", counts},
            {"seconds", std::round(report.seconds * 1e3) / 1e3},
            {"backends", array_of(report.backends)},
            {"waivers", array_of(report.waivers)}};
  if (report.from_files) json["tier"] = json["seed"] = nullptr;
  json["results"] = array_of(report.results);
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fpconform
