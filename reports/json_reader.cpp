#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "framework/error.h"
#include "reports/files.h"
#include "reports/json_fields.h"

namespace fpconform {
namespace {

using Node = nlohmann::json;

// For a key that is left out when it has nothing to say.
template <class Value>
void read(const Node& object, const char* key, Value& value) {
  if (const auto found = object.find(key); found != object.end() && !found->is_null()) found->get_to(value);
}

// Sums and percentages of such counts cannot overflow.
constexpr int64_t kMostCounted = int64_t{1} << 44;

int64_t count_in(const Node& value, const char* what, int64_t least = 0, int64_t most = kMostCounted) {
  return parse_integer(what, value.is_number() ? value.dump() : value.type_name(), least, most);
}

int64_t count_at(const Node& object, const char* key, int64_t least = 0, int64_t most = kMostCounted) {
  return count_in(object.at(key), key, least, most);
}

std::string text_at(const Node& object, const char* key) { return object.at(key).get<std::string>(); }

const Node::array_t& list_at(const Node& object, const char* key) {
  return object.at(key).get_ref<const Node::array_t&>();
}

template <class Enum>
Enum choice_at(const Node& object, const char* key) {
  return parse<Enum>(key, text_at(object, key));
}

// A later release may write a name that this one lacks. What depends on that name is then left out.
template <class Action>
bool if_known(Action action) {
  try {
    action();
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

Properties properties_at(const Node& object, const char* key) {
  const auto entries = object.at(key).get<std::map<std::string, std::string>>();
  return {entries.begin(), entries.end()};
}

Symptoms symptoms_at(const Node& object, const char* key) {
  Symptoms symptoms;
  for (const Node& name : list_at(object, key))
    if_known([&] { symptoms.add(parse<Symptom>("symptom", name.get<std::string>())); });
  return symptoms;
}

// Only the very word counts as hardware.
Evidence evidence_in(const Node& json) {
  return contains(kNames<Evidence>, text_at(json, "evidence")) ? choice_at<Evidence>(json, "evidence")
                                                               : Evidence::emulated;
}

Code code_from(const Node& json) {
  return static_cast<Code>(std::strtoul(text_at(json, "bits").c_str(), nullptr, 16));
}

Element element_from(const Node& json) {
  return {text_at(json, "name"), &parse_format(text_at(json, "format")), code_from(json)};
}

Mismatch mismatch_from(const Node& json) {
  Mismatch mismatch{.got = element_from(json.at("got")),
                    .symptoms = symptoms_at(json, "symptoms"),
                    .exact = std::strtod(text_at(json, "exact").c_str(), nullptr),
                    .bound = std::strtod(text_at(json, "bound").c_str(), nullptr),
                    .part = json.at("part").get<int>()};
  const Format& format = *mismatch.got.format;
  const Node& expected = json.at("expected");
  expected.at("nan").get_to(mismatch.expected.nan);
  if (expected.contains("low")) {
    mismatch.expected.low = rank_of(format, code_from(expected.at("low")));
    mismatch.expected.high = rank_of(format, code_from(expected.at("high")));
  }
  if (expected.contains("magnitudes_from"))
    mismatch.expected.ends = code_from(expected.at("magnitudes_from"));
  if (expected.contains("also")) mismatch.expected.also = rank_of(format, code_from(expected.at("also")));
  for (const Node& input : list_at(json, "inputs")) mismatch.inputs.push_back(element_from(input));
  return mismatch;
}

void read_failure(const Node& json, Verdict& verdict) {
  verdict.wrong = count_at(json, "wrong");
  read(json, "largest_error", verdict.largest_error);
  read(json, "largest_relative_error", verdict.largest_relative_error);
  read(json, "where", verdict.where);
  read(json, "notes", verdict.notes);
  for (const Node& finding : list_at(json, "findings")) {
    verdict.findings[symptoms_at(finding, "symptoms")] += count_at(finding, "count");
    for (const std::string name : list_at(finding, "symptoms")) {
      const std::string note = "a newer fpconform saw the symptom " + name;
      if (!contains(kNames<Symptom>, name) && !contains(verdict.notes, note)) verdict.notes.push_back(note);
    }
  }
  for (const Node& example : list_at(json, "examples"))
    if_known([&] { verdict.mismatches.push_back(mismatch_from(example)); });
}

Strength strength_from(const Node& json) {
  Strength strength{count_at(json, "outputs"), count_at(json, "pinned"), count_at(json, "nonzero"),
                    count_at(json, "accept_zero")};
  read(json, "caught_error", strength.caught_above);
  strength.caught_below = strength.caught_above;
  if (json.contains("unjudged")) strength.unjudged = count_at(json, "unjudged");
  if (json.contains("padding")) strength.padding = count_at(json, "padding");
  return strength;
}

Pictures pictures_from(const Node& json) {
  Pictures pictures{.right = count_at(json, "right"), .errors = json.at("errors").get<ErrorBins>()};
  for (const Node& grid : list_at(json, "grids")) {
    if (!contains(kNames<GridKind>, text_at(grid, "kind"))) continue;
    pictures.grids.push_back({choice_at<GridKind>(grid, "kind"), text_at(grid, "title"),
                              count_at(grid, "row_step"), count_at(grid, "column_step"),
                              grid.at("rows").get<std::vector<std::string>>()});
  }
  return pictures;
}

Reproducer reproducer_from(const Node& json) {
  Reproducer least{
      text_at(json, "shapes"), count_at(json, "terms"), {}, text_at(json, "file"), text_at(json, "replay")};
  if (json.contains("example")) if_known([&] { least.example = mismatch_from(json.at("example")); });
  return least;
}

Cause cause_from(const Node& json) {
  Cause cause{text_at(json, "id"), text_at(json, "text")};
  if (json.contains("share")) cause.share = json.at("share").get<double>();
  read(json, "values", cause.values);
  read(json, "facts", cause.facts);
  read(json, "group", cause.group);
  return cause;
}

CoverGroup cover_group_from(const Node& json) {
  CoverGroup group{text_at(json, "kernel"), text_at(json, "family"), count_at(json, "inputs"),
                   count_at(json, "examined")};
  for (const Node& pair : list_at(json, "bins")) {
    Bin& bin = group.bins.emplace_back(Bin{pair.at(0).get<std::string>()});
    // A bin of a kind from a later release stays empty.
    if (const Node& hits = pair.at(1); hits.is_string()) {
      if_known([&] { bin.kind = parse<BinKind>("bin", hits.get<std::string>()); });
    } else {
      bin.hits = count_in(hits, "the count of a bin");
    }
  }
  return group;
}

// Nothing says that an agreement from a later release is harmless.
ProbeRow probe_row_from(const Node& json) {
  ProbeRow row{text_at(json, "question"), text_at(json, "measured"), text_at(json, "declared"),
               Agreement::differs};
  if_known([&] { row.agreement = choice_at<Agreement>(json, "agreement"); });
  return row;
}

Limits limits_from(const Properties& entries) {
  Limits limits;
  for (Properties::value_type entry : entries) {
    if (entry.first == "features") std::ranges::replace(entry.second, '+', ',');
    if_known([&] { limits.set(entry.first, entry.second == "none" ? "" : entry.second); });
  }
  return limits;
}

BackendInfo backend_from(const Node& json) {
  BackendInfo backend{.name = text_at(json, "name"), .available = json.at("available").get<bool>()};
  read(json, "reason", backend.reason);
  read(json, "device_number", backend.device_number);
  if (!backend.available) return backend;
  backend.target = text_at(json, "target");
  backend.device = text_at(json, "device");
  backend.evidence = evidence_in(json);
  backend.versions = properties_at(json, "versions");
  backend.limits = limits_from(properties_at(json, "limits"));
  read(json, "build", backend.build);
  read(json, "libraries", backend.libraries);
  read(json, "board", backend.board);
  read(json, "notes", backend.notes);
  read(json, "documented", backend.documented);
  if (json.contains("probed"))
    std::ranges::transform(list_at(json, "probed"), std::back_inserter(backend.probed), probe_row_from);
  // In our order, since naming an accumulator resets its parameters.
  const Node& declared = json.at("declaration");
  for (const std::string& key : Declaration::keys()) {
    if (declared.contains(key) &&
        !if_known([&] { backend.declaration.set(key, text_at(declared, key.c_str())); }))
      backend.notes.push_back(
          fmt::format("A newer fpconform declared {} = {}.", key, text_at(declared, key.c_str())));
  }
  return backend;
}

AppliedWaiver waiver_from(const Node& json) {
  AppliedWaiver waiver{text_at(json, "name"), text_at(json, "backend"), text_at(json, "reason"),
                       text_at(json, "origin"), count_at(json, "cases")};
  read(json, "patterns", waiver.patterns);
  read(json, "implementations", waiver.implementations);
  if (json.contains("signature")) waiver.signature = symptoms_at(json, "signature");
  return waiver;
}

RunReport report_from(const Node& json) {
  if (!json.contains("format") || !json.at("format").is_number() || !json.contains("results"))
    throw UsageError("it holds no results of fpconform: name a file that --json wrote");
  if (count_at(json, "format", 1) > kResultsFormat) {
    throw UsageError(fmt::format("it has format {}, and this fpconform reads format {}: use a newer one",
                                 count_at(json, "format"), kResultsFormat));
  }
  RunReport report = heading_from(json);
  std::set<std::string> backends;
  for (const BackendInfo& backend : report.backends) backends.insert(backend.name);
  for (const Node& each : list_at(json, "results")) {
    const Result& result = report.results.emplace_back(result_from(each));
    if (!backends.contains(result.backend))
      throw UsageError(fmt::format("a result is for '{}', which is not among its backends", result.backend));
  }
  if (std::ssize(report.results) > report.planned)
    throw UsageError(fmt::format("it has {} results of a run of {}", report.results.size(), report.planned));
  return report;
}

}  // namespace

Result result_from(const Node& json) {
  Result result{.id = text_at(json, "case"),
                .backend = text_at(json, "backend"),
                .target = text_at(json, "target"),
                .evidence = evidence_in(json)};
  read(json, "seconds", result.seconds);
  read(json, "reason", result.reason);
  // Nothing says that a status from a later release is harmless.
  if (!if_known([&] { result.status = choice_at<Status>(json, "status"); })) {
    result.status = Status::fail;
    result.reason = fmt::format("its status '{}' is unknown to this fpconform, so it counts as a failure",
                                text_at(json, "status"));
  }
  read(json, "lacked_device", result.lacked_device);
  read(json, "unreadable", result.was_unreadable);
  read(json, "withheld", result.was_withheld);
  if (json.contains("lacks")) if_known([&] { result.lacks = choice_at<Lack>(json, "lacks"); });
  read(json, "left_out", result.was_left_out);
  read(json, "terminated", result.was_terminated);
  read(json, "implementations", result.implementations);
  read(json, "failed_implementations", result.failed_implementations);
  read(json, "kernel_declarations", result.kernel_declarations);
  read(json, "file", result.file);
  read(json, "read_as", result.assumptions);
  read(json, "notes", result.verdict.notes);
  read(json, "checks", result.checks);
  read(json, "waivers", result.waivers);
  read(json, "hunts", result.hunts);
  read(json, "rerun", result.rerun);
  read(json, "digest", result.digest);
  read(json, "position", result.position);
  read(json, "launches", result.launches.count);
  if (const auto varies = json.find("varies"); varies != json.end())
    result.launches.add({0, count_at(*varies, "launches"), text_at(*varies, "first")});
  if (json.contains("strength")) result.verdict.strength = strength_from(json.at("strength"));
  if (const auto failure = json.find("failure"); failure != json.end()) {
    read_failure(*failure, result.verdict);
    read(*failure, "part", result.failed_part);
    read(*failure, "variant", result.failed_variant);
  }
  if (json.contains("pictures")) result.pictures = pictures_from(json.at("pictures"));
  if (json.contains("cause")) result.cause = cause_from(json.at("cause"));
  if (json.contains("onsets")) {
    for (const Node& each : list_at(json, "onsets"))
      result.onsets.push_back({text_at(each, "axis"), count_at(each, "passes"), count_at(each, "fails")});
  }
  if (json.contains("passes_with")) {
    for (const Node& each : list_at(json, "passes_with"))
      result.passes_with.emplace_back(text_at(each, "key"), text_at(each, "value"));
  }
  if (json.contains("reproducer")) result.reproducer = reproducer_from(json.at("reproducer"));
  if (json.contains("coverage"))
    std::ranges::transform(list_at(json, "coverage"), std::back_inserter(result.coverage), cover_group_from);
  return result;
}

RunReport heading_from(const Node& json) {
  RunReport report{.version = text_at(json, "fpconform"),
                   .from_files = json.at("tier").is_null(),
                   .planned = count_at(json, "planned"),
                   .exit_code = static_cast<ExitCode>(count_at(json, "exit_code", 0, 255))};
  if (!report.from_files) report.tier = choice_at<Tier>(json, "tier");
  read(json, "seed", report.seed);
  read(json, "patterns", report.patterns);
  read(json, "explore", report.reach.explore);
  read(json, "shapes", report.reach.shapes);
  read(json, "required_targets", report.required_targets);
  read(json, "unmet_requirements", report.unmet_requirements);
  read(json, "seconds", report.seconds);
  read(json, "started", report.started);
  read(json, "selection", report.selection);
  read(json, "repeat", report.repeat);
  read(json, "duration", report.duration);
  read(json, "faults", report.faults);
  read(json, "cut_short", report.cut_short);
  if (json.contains("budget")) report.budget = count_at(json, "budget");
  read(json, "met_by_emulation", report.met_by_emulation);
  read(json, "counts_coverage", report.counts_coverage);
  read(json, "qualification", report.is_qualification);
  report.selected = report.planned;
  if (const auto shard = json.find("shard"); shard != json.end()) {
    report.shard.count = count_at(*shard, "count", 1, Shard::kMost);
    report.shard.index = count_at(*shard, "index", 0, report.shard.count - 1);
    report.selected = count_at(*shard, "selected");
  }
  if (json.contains("hosts")) {
    for (const Node& host : list_at(json, "hosts"))
      report.hosts.push_back({text_at(host, "name"), text_at(host, "system")});
  }
  if (json.contains("never_run")) {
    for (const Node& each : list_at(json, "never_run"))
      report.never_run.emplace_back(text_at(each, "backend"), text_at(each, "case"));
  }
  for (const Node& backend : list_at(json, "backends")) report.backends.push_back(backend_from(backend));
  for (const Node& waiver : list_at(json, "waivers")) report.waivers.push_back(waiver_from(waiver));
  return report;
}

RunReport report_from_json(const std::string& text) { return report_from(Node::parse(text)); }

RunReport read_json_report(const std::string& path) {
  const File file = open_file(path, platform::Access::read);
  RunReport report;
  at_origin(path, [&] {
    try {
      report = report_from(is_zip_archive(path) ? Node::parse(file_in_zip_archive(path, kArchivedReport))
                                                : Node::parse(file.get()));
    } catch (const Node::parse_error& error) {
      throw UsageError(fmt::format(
          "it is not JSON in UTF-8, or is cut off, at byte {}: name a file that --json wrote", error.byte));
    } catch (const Node::exception& error) {
      const std::string_view message = error.what();
      throw UsageError(fmt::format("its results are damaged:{}", message.substr(message.find(']') + 1, 200)));
    }
  });
  return report;
}

}  // namespace fpconform
