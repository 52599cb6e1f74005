#include "engine/verify/verify.h"

#include <fmt/format.h>

#include "engine/gate/gate.h"
#include "engine/gate/waivers.h"
#include "engine/run/selection.h"
#include "engine/verify/case_files.h"
#include "framework/digest.h"
#include "framework/error.h"
#include "operations/interpret.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;

// The files of one case.
struct Group {
  std::string id;  // empty for a user's own dump
  int64_t parts = 1;
  std::map<int64_t, fs::path> files;
};

std::vector<Group> group_parts(const std::vector<fs::path>& files) {
  std::vector<Group> groups;
  std::map<std::string, size_t> index;
  for (const fs::path& file : files) {
    const Dump dump = read_case_file(file);
    Group own{dump.value("fpconform_format").empty() ? "" : dump.value("id"), 1, {}};
    int64_t part = 0;
    if (!own.id.empty() && !dump.value("parts").empty()) {
      at_origin(file.string(), [&] {
        own.parts = parse_integer("parts", dump.value("parts"), 1, 1 << 20);
        part = parse_integer("part", dump.value("part"), 0, own.parts - 1);
      });
    }
    // Two folders may hold the same case from two boards.
    const fs::path folder =
        file.extension() == ".toml" ? file.parent_path().parent_path() : file.parent_path();
    const std::string key =
        fmt::format("{}\n{}\n{}\n{}", folder.string(), own.id, dump.value("seed"), own.parts);
    if (!index.contains(key) || groups[index[key]].files.contains(part)) {
      index[key] = groups.size();
      groups.push_back(std::move(own));
    }
    groups[index[key]].files[part] = file;
  }
  return groups;
}

class Verifier {
 public:
  Verifier(const VerifyOptions& options, const BackendInfo& backend, const Diagnostics& diagnostics)
      : options_(options), backend_(backend), diagnostics_(diagnostics) {}

  Result judge(const Group& group) const {
    Result result{.id = group.id,
                  .backend = backend_.name,
                  .target = backend_.target,
                  .file = group.files.begin()->second.string()};
    if (std::ssize(group.files) < group.parts)
      result.reason = fmt::format("only {} of its {} parts are here", group.files.size(), group.parts);
    for (const auto& [part, file] : group.files) {
      const Dump dump = read_case_file(file);
      at_origin(file.string(),
                [&, &part = part, &file = file] { add_part(dump, file, static_cast<int>(part), result); });
    }
    result.status = status_of(result.verdict);
    if (result.verdict.failed()) {
      result.reason.clear();
      result.digest.clear();
    } else if (!result.reason.empty()) {
      result = {.id = result.id,
                .backend = result.backend,
                .target = result.target,
                .status = options_.require_outputs ? Status::fail : Status::skipped,
                .reason = result.reason,
                .file = result.file};
    }
    return result;
  }

 private:
  void add_part(const Dump& dump, const fs::path& file, int part, Result& result) const {
    if (!has_output(dump, options_.hints)) {
      const bool is_ours = !result.id.empty();
      if (!is_ours) result.id = "unknown/" + file.filename().string();
      result.reason = is_ours ? "there is no output yet"
                              : "it has no tensor out: if that has another name, give --set out=NAME";
      if (options_.require_outputs) result.reason += ", and no " + output_file_of(file);
      return;
    }
    Result own = judge_dump(dump, options_.hints, backend_.declaration, diagnostics_);
    if (result.id.empty()) result.id = own.id + "/" + file.filename().string();
    if (own.verdict.failed() && !result.verdict.failed()) {
      result.file = file.string();
      result.cause = own.cause;
      result.pictures = own.pictures;
      result.failed_part = part;
    }
    Digest digest;
    digest.add(result.digest + own.digest);
    result.digest = digest.text();
    for (Mismatch& mismatch : own.verdict.mismatches) mismatch.part = part;
    result.verdict.add(own.verdict);
    result.evidence = backend_.evidence;
    result.checks = own.checks;
    result.assumptions = own.assumptions;
    result.seconds += own.seconds;
  }

  const VerifyOptions& options_;
  const BackendInfo& backend_;
  const Diagnostics& diagnostics_;
};

}  // namespace

Declaration declaration_of(const Properties& declared) {
  Declaration declaration;
  for (const auto& [key, value] : declared) declaration.set(key, value);
  check_declaration(declaration);
  return declaration;
}

Result judge_dump(const Dump& dump, const Hints& hints, const Declaration& declaration,
                  const Diagnostics& diagnostics) {
  const auto start = std::chrono::steady_clock::now();
  hints.check(vocabulary());
  Interpretation read = interpret(dump, hints);
  const auto judge = find_operation(read.problem.op).judge;
  Result result{.id = read.problem.op,
                .checks = {"values"},
                .verdict = judge(read.problem, read.outputs, declaration),
                .assumptions = read.assumptions};
  // An open choice fails no kernel, but all outputs must have made it the same way.
  if (read.overflow_is_open && result.verdict.failed()) {
    read.problem.attributes["overflow"] = name_of(Overflow::saturate);
    Verdict saturating = judge(read.problem, read.outputs, declaration);
    if (saturating.wrong < result.verdict.wrong) {
      result.verdict = std::move(saturating);
      result.assumptions.emplace_back("overflow is saturate, which fits best");
    } else {
      read.problem.attributes["overflow"] = name_of(Overflow::nonfinite);
    }
  }
  result.status = status_of(result.verdict);
  result.pictures = diagnostics.draw(read.problem, read.outputs, result.verdict);
  result.verdict.first_wrong_tensor.reset();
  Digest digest;
  for (const Output& each : read.outputs) digest.add(each.tensor.bytes());
  result.digest = digest.text();
  if (result.verdict.failed())
    result.cause =
        diagnostics.explain(std::move(read.problem), std::move(read.outputs), result.verdict, declaration);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

RunReport verify(const VerifyOptions& options, const RunOptions& common, const std::atomic<bool>& cancelled,
                 const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  options.hints.check(vocabulary());
  const BackendInfo backend{.name = "files",
                            .available = true,
                            .target = options.ran_on.empty() ? "unnamed" : options.ran_on,
                            .evidence = options.ran_on.empty() ? Evidence::emulated : Evidence::hardware,
                            .declaration = declaration_of(common.backend.declared)};
  const WaiverBook waivers(read_waiver_files(common.waiver_files), backend);
  const std::vector<Group> groups = group_parts(find_case_files(options.paths));
  RunReport report{.version = FPCONFORM_VERSION,
                   .from_files = true,
                   .required_targets = common.required_targets,
                   .backends = {backend},
                   .planned = std::ssize(groups)};
  note_start(report);
  const Verifier verifier(options, backend, common.diagnostics);
  for (const Group& group : groups) {
    if (cancelled) break;
    Result& result = report.results.emplace_back(verifier.judge(group));
    result.position = std::ssize(report.results) - 1;
    waivers.apply(result);
    progress(result, std::ssize(report.results), report.planned);
  }
  report.waivers = waivers.close(report.results, Tier::standard, fit_for(backend));
  conclude(report, start);
  return report;
}

}  // namespace fpconform
