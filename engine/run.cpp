#include "engine/run.h"

#include <future>
#include <mutex>

#include "engine/diagnosis.h"
#include "engine/gate.h"
#include "engine/run_case.h"
#include "engine/selection.h"
#include "engine/waivers.h"

namespace fpconform {
namespace {

struct Plan {
  Backend& backend;
  std::vector<Case> cases;
  WaiverBook waivers;
};

// The result of a case on a backend that did not open.
Result unopened_result(const Case& test, const Backend& backend) {
  Result result{.id = test.id, .backend = backend.info().name, .reason = backend.info().reason};
  switch (backend.outcome()) {
    case Outcome::crash: result.status = Status::crash; break;
    case Outcome::timeout: result.status = Status::timeout; break;
    case Outcome::error: result.status = Status::fail; break;
    default: return result;
  }
  result.reason = "while the backend was opened: " + result.reason;
  return result;
}

class Runner {
 public:
  Runner(const RunOptions& options, const std::atomic<bool>& cancelled, const Progress& progress,
         RunReport& report)
      : options_(options), cancelled_(cancelled), progress_(progress), report_(report) {}

  // Results keep the order of the cases, however many jobs there are.
  void run(Plan& plan) {
    std::vector<std::optional<Result>> results(plan.cases.size());
    std::atomic<size_t> next = 0;
    const auto work = [&](const std::unique_ptr<Executor>& executor) {
      for (size_t i = next++; i < plan.cases.size() && !cancelled_; i = next++) {
        std::optional<Result> result =
            executor ? run_case(plan.cases[i], options_.seed, plan.backend.info(), *executor, cancelled_)
                     : unopened_result(plan.cases[i], plan.backend);
        if (!result) return;
        plan.waivers.apply(*result);
        const std::scoped_lock lock(mutex_);
        progress_(*result, ++done_, report_.planned);
        results[i] = std::move(result);
      }
    };

    const bool available = plan.backend.info().available;
    std::unique_ptr<Executor> own = available ? plan.backend.take_executor() : nullptr;
    std::vector<std::future<void>> helpers;
    for (int job = 1; available && job < std::min<int64_t>(options_.jobs, std::ssize(plan.cases)); ++job) {
      // A device that admits one process leaves the work to the executors that did open.
      std::unique_ptr<Executor> executor = plan.backend.take_executor();
      if (executor) helpers.push_back(std::async(std::launch::async, work, std::move(executor)));
    }
    work(own);
    for (std::future<void>& helper : helpers) helper.get();
    const size_t first = report_.results.size();
    collect(plan, results);
    if (own) {
      diagnose(std::span(report_.results).subspan(first), plan.cases,
               {*own, plan.backend.info(), options_.seed, options_.reproducer_folder, cancelled_});
    }
  }

 private:
  void collect(const Plan& plan, std::vector<std::optional<Result>>& results) {
    const size_t first = report_.results.size();
    for (std::optional<Result>& result : results) {
      if (result) report_.results.push_back(*std::move(result));
    }
    const std::vector<AppliedWaiver> applied = plan.waivers.close(
        std::span(report_.results).subspan(first), options_.tier, fit_for(plan.backend.info()));
    report_.waivers.insert(report_.waivers.end(), applied.begin(), applied.end());
  }

  const RunOptions& options_;
  const std::atomic<bool>& cancelled_;
  const Progress& progress_;
  RunReport& report_;
  std::mutex mutex_;
  int64_t done_ = 0;
};

}  // namespace

RunReport run(const RunOptions& options, const Installation& installation, const std::atomic<bool>& cancelled,
              const Progress& progress, const Checkpoints& /*checkpoints*/) {
  const auto start = std::chrono::steady_clock::now();
  RunReport report{.version = FPCONFORM_VERSION,
                   .tier = options.tier,
                   .seed = options.seed,
                   .patterns = options.patterns,
                   .required_targets = options.required_targets};

  const std::vector<Waiver> own_waivers = read_waiver_files(options.waiver_files);
  std::vector<Backend> backends = open_backends(options.backends, installation, options.backend, cancelled);
  std::vector<Plan> plans;
  for (Backend& backend : backends) {
    std::vector<Waiver> waivers = own_waivers;
    if (options.shipped_waivers && !backend.shipped_waivers().empty()) {
      std::ranges::move(read_waiver_file(backend.shipped_waivers()), std::back_inserter(waivers));
    }
    plans.push_back({backend, select_for(backend.info(), options.patterns, options.tier),
                     WaiverBook(waivers, backend.info())});
    report.backends.push_back(backend.info());
    report.planned += std::ssize(plans.back().cases);
  }

  Runner runner(options, cancelled, progress, report);
  for (Plan& plan : plans) runner.run(plan);
  conclude(report, start);
  return report;
}

}  // namespace fpconform
