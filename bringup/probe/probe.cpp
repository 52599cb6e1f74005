#include "bringup/probe/probe.h"

#include <fmt/format.h>

#include "diagnosis/causes/search.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "framework/error.h"
#include "framework/execution/staging.h"

namespace fpconform {

std::optional<Sample> Prober::first_that_runs(const std::vector<std::string>& patterns) const {
  for (const std::string& pattern : patterns) {
    for (const Case& test : cases_) {
      if (!selects(pattern, test.id)) continue;
      Problem problem = test.problem(1, 0);
      if (std::optional<Outputs> outputs = launch(test.id, problem))
        return Sample{std::move(problem), *std::move(outputs)};
    }
  }
  return std::nullopt;
}

std::string behaviour(const Sample& sample, const std::string& right) {
  const Slice whole{sample.problem, sample.outputs};
  Budget budget(costs_of(whole.problem, {}));
  Failure failure(whole, {}, budget);
  return failure.verdict.failed() ? Assessment{causes_of(failure)}.for_report().text : right;
}

Prober::Prober(const BackendInfo& backend, Executor& executor)
    : backend_(backend),
      executor_(executor),
      cases_(candidates_for({"*"}, {.shapes = backend.limits.shapes}, Tier::smoke)) {}

std::optional<Outputs> Prober::launch(const std::string& id, const Problem& problem) const {
  if (!takes(backend_, id) || refusal_by_limits(backend_, problem)) return std::nullopt;
  Observation seen = observe(executor_, problem, Filler::nan);
  if (seen.reply.outcome == Outcome::unsupported || seen.reply.outcome == Outcome::unavailable)
    return std::nullopt;
  if (seen.reply.outcome != Outcome::ok)
    throw UsageError(fmt::format("{} cannot be probed, since it fails {}: {}", backend_.name, id,
                                 seen.reply.value("reason")));
  return std::move(seen.outputs);
}

ProbeReport probe(Backend& backend) {
  if (!backend.info().available) return {{{"unavailable", backend.info().reason}}, {}};
  const std::unique_ptr<Executor> executor = backend.take_executor();
  return probe(backend.info(), *executor);
}

ProbeReport probe(const BackendInfo& backend, Executor& executor) {
  const Prober prober(backend, executor);
  ProbeReport report;
  probe_conversions(prober, report);
  probe_scale_rule(prober, report);
  probe_sums(prober, report);
  return report;
}

}  // namespace fpconform
