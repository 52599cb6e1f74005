#include "engine/varied/check.h"

#include <fmt/format.h>

#include "engine/varied/findings.h"
#include "engine/varied/plan.h"
#include "framework/error.h"

namespace fpconform::varied {
namespace {

Result result_for_report(const Attempt& attempt, const BackendInfo& backend, const Bench& bench) {
  Result result = attempt.result;
  result.backend = backend.name;
  result.target = backend.target;
  const bool has_run = result.status != Status::unsupported && result.status != Status::skipped;
  result.evidence = has_run ? backend.evidence : Evidence::none;
  result.rerun = bench.rerun_of(result.id);
  result.assumptions.clear();
  return result;
}

}  // namespace

RunReport check(Bench& bench, const RunOptions& options) {
  const Selection selection(options.patterns, bench.parameters());
  for (const Case& test : selection.named()) {
    if (!test.edits.empty()) bench.example(test.setup.options).require_known(test);
  }
  BackendInfo backend = bench.backend();
  const WaiverBook waivers(read_waiver_files(options.waiver_files, may_select), backend);
  Session session(bench, selection, waivers, options.budget);
  for (const Case& test : selection.named()) session.attempt(test);
  backend.notes.insert(backend.notes.begin(),
                       "The limits are statistical: they come from replays of the reference.");
  if (selection.needs_tier()) add_new(backend.notes, run_plan(session, options.tier));

  std::vector<Attempt*> attempts;
  for (Attempt& each : session.attempts()) {
    // A case that ran only to find the legal shapes is reported if it broke the device.
    if (selection.takes(each.test) || (each.has_failed() && !bench.loss().empty())) attempts.push_back(&each);
  }
  if (attempts.empty()) {
    throw UsageError(
        fmt::format("the patterns select no case of the {} tier for this reference", name_of(options.tier)));
  }
  examine(attempts, session, options.shrinks ? Shrinking::on : Shrinking::off);

  RunReport report{
      .tier = options.tier, .seed = options.seed, .patterns = options.patterns, .backends = {backend}};
  for (const Attempt* const each : attempts)
    report.results.push_back(result_for_report(*each, backend, bench));
  // Only all cases of the standard tier or above can show that a waiver is no longer needed.
  const bool is_conclusive = selection.is_whole_tier() && options.tier != Tier::smoke;
  report.waivers = waivers.close(report.results, [&](const Waiver& waiver) {
    return is_conclusive && std::ranges::none_of(report.results, [&](const Result& each) {
             return each.status == Status::skipped && waiver.names(each.id);
           });
  });
  if (!bench.loss().empty()) report.faults.push_back(bench.loss());
  report.planned = std::ssize(report.results);
  report.budget = options.budget.count();
  report.seconds = session.seconds();
  return report;
}

}  // namespace fpconform::varied
