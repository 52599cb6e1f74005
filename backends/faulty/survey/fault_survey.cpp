#include "backends/faulty/survey/fault_survey.h"

#include "backends/faulty/survey/catalogue_cases.h"
#include "backends/faulty/survey/fault_record.h"
#include "backends/faulty/survey/usual_methods.h"
#include "diagnosis/diagnosis.h"
#include "engine/run/memory_reservation.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "framework/error.h"
#include "framework/parallel.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr std::string_view kCatalogue = "faulty";
// A kernel's run ends after this many failures, which are then diagnosed.
constexpr size_t kEnoughCatches = 24;

std::string kernel_of(const std::string& route) { return route.substr(kCatalogue.size() + 1); }

class Survey {
 public:
  Survey(const RunOptions& options, const Installation& installation, const std::atomic<bool>& cancelled)
      : options_(options), installation_(installation), cancelled_(cancelled) {}

  FaultRow row_of(const std::string& route) const {
    Backend backend(route, installation_, options_.backend, cancelled_);
    const std::unique_ptr<Executor> executor = backend.take_executor();
    FaultRow row{kernel_of(route), backend.description().value("fault.kind"),
                 backend.description().value("fault.cause")};
    const std::vector<Case> cases = in_trial_order(backend.info());
    row.why_untried =
        cases.empty() ? "left to the full tier" : MemoryReservation(cases.front(), *executor).shortage();
    if (!row.was_tried()) return row;
    std::vector<Result> failures = first_failures(cases, backend.info(), *executor, kEnoughCatches);
    diagnose(failures, cases, {*executor, backend.info(), options_.seed, "", cancelled_, false});
    for (const Result& failure : failures) {
      row.caught_by.push_back(failure.id);
      if (!row.tier) row.tier = std::ranges::find(cases, failure.id, &Case::id)->aim.tier;
      if (failure.cause.id != "unknown" && !contains(row.named_causes, failure.cause.id))
        row.named_causes.push_back(failure.cause.id);
    }
    if (!row.kind.empty() && operation_of(cases.front().id).signature.sums_along_k())
      row.caught_when_narrow = is_caught_when_narrow(backend.info(), *executor);
    return row;
  }

 private:
  // The lower tiers first, and mixed within each, so that the first failures are of many kinds.
  std::vector<Case> in_trial_order(const BackendInfo& backend) const {
    std::vector<Case> cases = catalogue_cases(backend.limits.cases, options_.tier, fit_for(backend));
    std::ranges::stable_sort(
        cases, {}, [](const Case& test) { return std::pair(test.aim.tier, test.aim.covers_shapes); });
    return cases;
  }

  std::vector<Result> first_failures(const std::vector<Case>& cases, const BackendInfo& backend,
                                     Executor& executor, size_t enough) const {
    std::vector<Result> failures;
    bool needs_shapes = true;
    for (const Case& test : cases) {
      // The shapes take most of the time, so they run only while no other case has caught the fault.
      if (test.aim.covers_shapes && !needs_shapes) continue;
      std::optional<Result> result = run_case(test, options_.seed, backend, executor, cancelled_);
      if (!result || !fails_run(result->status)) continue;
      failures.push_back(*std::move(result));
      needs_shapes = needs_shapes && test.aim.covers_shapes;
      if (failures.size() == enough) break;
    }
    return failures;
  }

  std::optional<bool> is_caught_when_narrow(BackendInfo backend, Executor& executor) const {
    backend.declaration.set("accumulator", "ada-fp8:128");
    std::vector<Case> cases = in_trial_order(backend);
    std::erase_if(cases, [](const Case& test) {
      return !operation_of(test.id).signature.sums_along_k() || !matches("*-bf16/*", test.id);
    });
    return cases.empty() ? std::nullopt : std::optional(!first_failures(cases, backend, executor, 1).empty());
  }

  const RunOptions& options_;
  const Installation& installation_;
  const std::atomic<bool>& cancelled_;
};

std::vector<std::string> select_kernels(const std::vector<std::string>& all,
                                        const std::vector<std::string>& patterns) {
  std::vector<std::string> chosen;
  std::vector<std::string> left_out;
  for (const std::string& pattern : patterns) {
    const std::string name = normalized(pattern);
    const bool leaves_out = name.starts_with('!');
    const auto fits = [&](const std::string& route) {
      return matches(std::string(kCatalogue) + ":" + name.substr(leaves_out ? 1 : 0), route);
    };
    if (std::ranges::none_of(all, fits))
      throw UsageError("'" + pattern + "' names no kernel of the catalogue: `fpconform devices` lists them");
    std::vector<std::string>& list = leaves_out ? left_out : chosen;
    std::ranges::copy_if(all, std::back_inserter(list),
                         [&](const std::string& route) { return fits(route) && !contains(list, route); });
  }
  if (chosen.empty()) chosen = all;
  std::erase_if(chosen, [&](const std::string& route) { return contains(left_out, route); });
  if (chosen.empty()) throw UsageError("the names with '!' leave no kernel");
  return chosen;
}

}  // namespace

std::vector<FaultRow> survey_faults(const RunOptions& options, const SurveyOptions& survey_options,
                                    const Installation& installation, const std::atomic<bool>& cancelled) {
  const BackendInfo catalogue =
      Backend(std::string(kCatalogue), installation, options.backend, cancelled).info();
  if (!catalogue.available) throw UsageError("the catalogue of faults is unavailable: " + catalogue.reason);
  const std::vector<std::string> routes = select_kernels(catalogue.routes, options.patterns);
  std::optional<FaultRecord> record;
  if (!survey_options.record_file.empty()) {
    std::vector<std::string> kernels;
    std::ranges::transform(catalogue.routes, std::back_inserter(kernels), kernel_of);
    record.emplace(survey_options.record_file, kernels);
  }

  const Survey survey(options, installation, cancelled);
  std::vector<FaultRow> rows(routes.size());
  in_parallel(std::ssize(routes), options.jobs, [&](int64_t i, int64_t) {
    rows[i] = survey.row_of(routes[i]);
    if (record && !rows[i].kind.empty()) rows[i].departures = record->departures(rows[i], options.tier);
  });
  if (!survey_options.tries_usual_methods) return rows;
  // The first computes every operation, whatever cases it names. The model stands for the one unit that
  // faults claim.
  const std::string reference = std::string(kCatalogue) + ":right-in-lanes";
  std::vector<std::string> right{reference, "cpu", "model:hopper-fp8:128"};
  std::ranges::copy_if(catalogue.routes, std::back_inserter(right), [&](const std::string& route) {
    return matches("*:right-*", route) && route != reference;
  });
  compare_usual_methods(rows, std::string(kCatalogue), right, options, installation, cancelled);
  return rows;
}

ExitCode survey_exit_code(const std::vector<FaultRow>& rows) {
  if (std::ranges::any_of(rows, &FaultRow::fails_survey)) return ExitCode::failed;
  return std::ranges::any_of(rows, &FaultRow::was_tried) ? ExitCode::passed : ExitCode::nothing_judged;
}

}  // namespace fpconform
