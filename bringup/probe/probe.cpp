#include "bringup/probe/probe.h"

#include <fmt/format.h>

#include "diagnosis/causes/search.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "framework/error.h"
#include "framework/execution/staging.h"
#include "framework/lists.h"

namespace fpconform {

std::optional<Sample> Prober::first_that_runs(const std::vector<std::string>& patterns) const {
  for (const std::string& pattern : patterns) {
    for (const Case& test : cases_) {
      if (!selects(pattern, test.id)) continue;
      Problem problem = test.problem(1, 0);
      if (std::optional<Outputs> outputs = launch(problem))
        return Sample{std::move(problem), *std::move(outputs), test.id};
    }
  }
  return std::nullopt;
}

ProbeRow& add_behaviour(ProbeReport& report, const std::string& question, const Sample& sample,
                        const std::string& right, const Declaration& declaration) {
  const Slice whole{sample.problem, sample.outputs};
  Budget budget(costs_of(whole.problem, declaration));
  Failure failure(whole, declaration, budget);
  report.cases_of_questions.emplace_back(question, sample.id);
  if (!failure.verdict.failed())
    return report.rows.emplace_back(ProbeRow{question, right, right, Agreement::agrees});
  return report.rows.emplace_back(
      ProbeRow{question, Assessment{causes_of(failure)}.for_report().text, right, Agreement::differs});
}

Prober::Prober(const BackendInfo& backend, Executor& executor, const std::vector<std::string>& patterns)
    : backend_(backend), executor_(executor) {
  // A mistyped pattern is refused here.
  if (!patterns.empty()) select_cases(patterns, Tier::full, fit_for(backend));
  const std::vector<std::string> wanted =
      patterns.empty() ? std::vector<std::string>{"*"} : texts_of(patterns, normalized_pattern);
  cases_ = candidates_for(wanted, fit_for(backend), Tier::smoke);
  const std::vector<std::string> taken = texts_of(backend.limits.cases, normalized_pattern);
  std::erase_if(cases_, [&](const Case& test) {
    const auto selects_it = [&](const std::string& pattern) { return selects(pattern, test.id); };
    return std::ranges::none_of(wanted, selects_it) ||
           (!taken.empty() && std::ranges::none_of(taken, selects_it));
  });
}

std::optional<Outputs> Prober::launch(const Problem& problem, Properties* declared) const {
  if (refusal_by_limits(backend_, problem)) return std::nullopt;
  Observation seen = observe(executor_, problem, Filler::nan);
  if (seen.reply.outcome == Outcome::unsupported || seen.reply.outcome == Outcome::unavailable)
    return std::nullopt;
  if (seen.reply.outcome != Outcome::ok)
    throw UsageError(fmt::format("{} cannot be probed, since it fails a {}: {}", backend_.name, problem.op,
                                 seen.reply.value("reason")));
  if (declared != nullptr) *declared = seen.reply.declared();
  return std::move(seen.outputs);
}

ProbeReport probe(Backend& backend, const std::vector<std::string>& patterns) {
  if (!backend.info().available) return {.left_out = {{"everything", backend.info().reason}}};
  const std::unique_ptr<Executor> executor = backend.take_executor();
  return probe(backend.info(), *executor, patterns);
}

ProbeReport probe(const BackendInfo& backend, Executor& executor, const std::vector<std::string>& patterns) {
  const Prober prober(backend, executor, patterns);
  ProbeReport report;
  probe_conversions(prober, report);
  probe_scale_rule(prober, report);
  probe_sums(prober, report);
  return report;
}

}  // namespace fpconform
