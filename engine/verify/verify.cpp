#include "engine/verify/verify.h"

#include <fmt/format.h>

#include "engine/declaring.h"
#include "engine/folding.h"
#include "engine/gate/gate.h"
#include "engine/gate/waivers.h"
#include "engine/run/selection.h"
#include "engine/verify/case_files.h"
#include "engine/verify/exported_inputs.h"
#include "engine/verify/weakness.h"
#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "framework/digest.h"
#include "framework/error.h"
#include "operations/interpret.h"
#include "operations/operation.h"
#include "references/check/best_way.h"

namespace fpconform {
namespace {

namespace fs = std::filesystem;

struct CaseFiles {
  std::string id;  // empty for a user's own dump
  int64_t parts = 1;
  std::map<int64_t, fs::path> files;
  std::string error;
};

// Where a file belongs. One that cannot be read stands alone, and says why when it is judged.
struct Membership {
  CaseFiles group;
  int64_t part = 0;
  std::string key;
};

Membership membership_of(const fs::path& file) {
  try {
    const Dump dump = read_case_alone(file);
    Membership member{{dump.value("fpconform_format").empty() ? "" : dump.value("id")}};
    if (!member.group.id.empty() && !dump.value("parts").empty()) {
      at_origin(file.string(), [&] {
        member.group.parts = parse_integer("parts", dump.value("parts"), 1, 1 << 20);
        member.part = parse_integer("part", dump.value("part"), 0, member.group.parts - 1);
      });
    }
    // Two folders may hold the same case from two boards.
    const fs::path folder =
        file.extension() == ".toml" ? file.parent_path().parent_path() : file.parent_path();
    member.key = fmt::format("{}\n{}\n{}\n{}", folder.string(), member.group.id, dump.value("seed"),
                             member.group.parts);
    return member;
  } catch (const UsageError& error) {
    return {.group = {.error = error.what()}, .key = file.string()};
  }
}

std::vector<CaseFiles> group_parts(const std::vector<fs::path>& files) {
  std::vector<CaseFiles> groups;
  std::map<std::string, size_t> index;
  for (const fs::path& file : files) {
    auto [group, part, key] = membership_of(file);
    if (!index.contains(key) || groups[index[key]].files.contains(part)) {
      index[key] = groups.size();
      groups.push_back(std::move(group));
    }
    groups[index[key]].files[part] = file;
  }
  return groups;
}

class Verifier {
 public:
  Verifier(const VerifyOptions& options, const BackendInfo& backend, const Diagnostics& diagnostics)
      : options_(options), backend_(backend), diagnostics_(diagnostics) {}

  Result result_of(const CaseFiles& group) {
    try {
      if (!group.error.empty()) throw UsageError(group.error);
      return verify_parts(group);
    } catch (const UsageError& error) {
      const fs::path& file = group.files.begin()->second;
      return {.id = group.id.empty() ? "unknown/" + file.filename().string() : group.id,
              .backend = backend_.name,
              .target = backend_.target,
              .status = Status::fail,
              .reason = error.what(),
              .was_unreadable = true,
              .file = file.string()};
    }
  }

 private:
  Result verify_parts(const CaseFiles& group) {
    Result result{.id = group.id,
                  .backend = backend_.name,
                  .target = backend_.target,
                  .file = group.files.begin()->second.string()};
    if (std::ssize(group.files) < group.parts)
      result.reason = fmt::format("only {} of its {} parts are here", group.files.size(), group.parts);
    for (const auto& entry : group.files) {
      const std::vector<Dump> dumps = read_case_with_outputs(entry.second, options_.hints);
      at_origin(entry.second.string(),
                [&] { add_file(dumps, group.id, entry.second, static_cast<int>(entry.first), result); });
    }
    result.status = status_of(result.verdict);
    if (result.verdict.failed()) {
      result.reason = result.cause.id == kChangedCause ? result.cause.text : "";
      result.digest.clear();
    } else if (!result.reason.empty()) {
      result = {.id = result.id,
                .backend = result.backend,
                .target = result.target,
                .status = options_.require_outputs ? Status::fail : Status::skipped,
                .reason = result.reason,
                .file = result.file};
    } else {
      result.reason = result.verdict.weakness();
    }
    return result;
  }

  // Right outputs for other inputs are not what the case's id promises.
  Result verify_part(const Dump& dump, const std::string& id, int part) {
    const Case* const test = id.empty() || dump.value("seed").empty() ? nullptr : cases_.find(id);
    if (test == nullptr) {
      Result result =
          verify_dump(dump, options_.hints, backend_.declaration, diagnostics_,
                      {.weak = options_.allows_weak ? WeakVerdicts::allowed : WeakVerdicts::explained,
                       .target = backend_.target});
      if (!id.empty())
        result.assumptions.emplace_back(
            "the inputs are as found, since the id and the seed name no case of this fpconform");
      return result;
    }
    const std::optional<std::string> change = change_since_export(dump, options_.hints, *test, part);
    if (!change)
      return verify_dump(dump, options_.hints, test->judged_by(backend_.declaration), diagnostics_,
                         {.source = Source::generated, .target = backend_.target});
    Result changed{.cause = {std::string(kChangedCause), "the file is no longer this case: " + *change}};
    changed.verdict.add_finding(Symptom::input_changed,
                                "export it again, and let nothing write to its inputs");
    return changed;
  }

  void add_file(const std::vector<Dump>& dumps, const std::string& id, const fs::path& file, int part,
                Result& result) {
    if (!has_output(dumps.front(), options_.hints)) {
      if (id.empty()) result.id = "unknown/" + file.filename().string();
      result.reason = id.empty() ? "it has no tensor out: if that has another name, give --set out=NAME"
                                 : "there is no output yet";
      if (options_.require_outputs) result.reason += ", and no " + output_file_of(file);
      return;
    }
    Result of_part = verify_part(dumps.front(), id, part);
    if (dumps.size() > 1) {
      Result inner = of_part.verdict.failed() ? Result{} : verify_part(dumps.back(), id, part);
      std::string which =
          of_part.verdict.failed() ? "these are those of " + output_file_of(file) : "both were judged";
      if (inner.verdict.failed()) {
        of_part = std::move(inner);
        which = "these are the case file's own";
      }
      of_part.assumptions.push_back("the case file and its output file hold the same tensors, and " + which);
    }
    of_part.file = file.string();
    if (result.id.empty()) result.id = of_part.id + "/" + file.filename().string();
    Digest digest;
    digest.add(result.digest + of_part.digest);
    result.digest = digest.text();
    result.evidence = backend_.evidence;
    result.assumptions = of_part.assumptions;
    add_part(result, std::move(of_part), part);
  }

  static constexpr std::string_view kChangedCause = "input-changed";

  const VerifyOptions& options_;
  const BackendInfo& backend_;
  const Diagnostics& diagnostics_;
  CasesById cases_;
};

}  // namespace

Result verify_dump(const Dump& dump, const Hints& hints, const Declaration& declared,
                   const Diagnostics& diagnostics, const Handover& handover) {
  const auto start = std::chrono::steady_clock::now();
  hints.check(vocabulary());
  Interpretation read = interpret(dump, hints);
  const Declaration declaration = declared.for_problem(read.problem);
  Result result{.id = read.problem.op,
                .target = handover.target,
                .checks = {"values"},
                .verdict = judge(read.problem, read.outputs, declaration),
                .assumptions = read.assumptions};
  if (find_output(read.outputs, "flags") != nullptr && has_flags(read.problem, declaration))
    result.checks.emplace_back("flags");
  // An open choice fails no kernel, but all outputs must have made it the same way.
  if (read.overflow_is_open && result.verdict.failed()) {
    read.problem.attributes["overflow"] = name_of(Overflow::saturate);
    Verdict saturating = judge(read.problem, read.outputs, declaration);
    if (fits_better(saturating, result.verdict)) {
      result.verdict = std::move(saturating);
      result.assumptions.emplace_back("overflow is saturate, which fits best");
    } else {
      read.problem.attributes["overflow"] = name_of(Overflow::nonfinite);
    }
  }
  ask_if_misread(dump, hints, read, declaration, result.verdict);
  if (handover.source == Source::user) note_trivial_values(read.problem, read.outputs, result);
  if (handover.weak == WeakVerdicts::explained && lets_gross_errors_pass(result)) {
    std::ranges::move(ways_to_strengthen(read.problem, read.outputs, declaration, result.verdict),
                      std::back_inserter(result.verdict.notes));
  }
  result.verdict.demand_strength(declaration.must_catch);
  result.status = status_of(result.verdict);
  if (result.status == Status::weak) result.reason = result.verdict.weakness();
  if (result.verdict.failed() && find_operation(read.problem.op).uses_accumulator &&
      !contains(std::array{"cpu", "unnamed", ""}, handover.target) &&
      !device_unit(handover.target, OperandKind::fp8) && !declaration.accumulator->aligns()) {
    result.verdict.notes.push_back(fmt::format(
        "{} is no target whose matrix unit is known, as sm_90 and gfx942 are, so the accumulator is {}",
        handover.target, declaration.accumulator->name));
  }
  result.pictures = diagnostics.draw(read.problem, read.outputs, result.verdict);
  result.verdict.first_wrong_tensor.reset();
  result.digest = digest_of(read.outputs).text();
  if (result.verdict.failed())
    diagnostics.explain(std::move(read.problem), std::move(read.outputs), declaration, result);
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

BackendInfo files_backend(const std::string& ran_on, const Properties& declared) {
  const Declaration declaration = declaration_of(declared, ran_on);
  check_declaration(declaration);
  return {.name = "files",
          .available = true,
          .target = ran_on.empty() ? "unnamed" : ran_on,
          .evidence = ran_on.empty() || is_simulated() ? Evidence::emulated : Evidence::hardware,
          .declaration = declaration};
}

RunReport verify(const VerifyOptions& options, const RunOptions& common, const std::atomic<bool>& cancelled,
                 const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  options.hints.check(vocabulary());
  const BackendInfo backend = files_backend(options.ran_on, common.backend.declared);
  const WaiverBook waivers(read_waiver_files(common.waiver_files), backend);
  const std::vector<CaseFiles> groups = group_parts(find_case_files(options.paths));
  RunReport report{
      .version = FPCONFORM_VERSION, .from_files = true, .backends = {backend}, .planned = std::ssize(groups)};
  note_start(report, common.required_targets);
  std::set<std::string> used_hints;
  VerifyOptions for_all = options;
  for_all.hints.used_by_any = &used_hints;
  Verifier verifier(for_all, backend, common.diagnostics);
  for (const CaseFiles& group : groups) {
    if (cancelled) break;
    Result& result = report.results.emplace_back(verifier.result_of(group));
    if (result.was_unreadable && groups.size() == 1) throw UsageError(result.reason);
    result.position = std::ssize(report.results) - 1;
    waivers.apply(result);
    const int64_t done = std::ssize(report.results);
    progress(result,
             {done, report.planned, static_cast<double>(done), static_cast<double>(report.planned - done)});
  }
  // Every reading uses some setting. A file that was not read might have used the others.
  if (!cancelled && !used_hints.empty() && std::ranges::none_of(report.results, &Result::was_unreadable))
    options.hints.require_used(used_hints, groups.size() == 1 ? "this file" : "any of these files");
  // Weak dumps alone end as nothing judged. Beside a pass they would end green.
  if (!options.allows_weak && report.count(Status::pass) + report.count(Status::waived) > 0) {
    for (Result& result : report.results) {
      const bool is_users_dump = groups[static_cast<size_t>(result.position)].id.empty();
      if (is_users_dump && lets_gross_errors_pass(result)) fail_as_too_weak(result, "--allow-weak");
    }
  }
  report.waivers = waivers.close(report.results, Tier::standard, fit_for(backend));
  conclude(report, start);
  return report;
}

}  // namespace fpconform
