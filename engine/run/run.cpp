#include "engine/run/run.h"

#include <map>
#include <mutex>

#include "engine/gate/gate.h"
#include "engine/gate/waivers.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"
#include "engine/run/shards.h"
#include "engine/run/time_budget.h"
#include "framework/digest.h"
#include "framework/error.h"
#include "framework/parallel.h"
#include "framework/platform/exit_guard.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// One backend's share of the run.
struct Plan {
  Backend& backend;
  WaiverBook waivers;
  std::vector<Case> cases;
  std::vector<size_t> positions;              // where the cases stand in the unsharded run
  std::vector<std::optional<Result>> judged;  // for each case, before waivers
  std::vector<Result> results;
  std::vector<AppliedWaiver> applied;
  std::vector<std::string> faults;
};

// The result of a case on a backend that did not open.
Result unopened_result(const Case& test, const Backend& backend) {
  Result result{.id = test.id, .backend = backend.info().name, .reason = backend.info().reason};
  switch (backend.outcome()) {
    case Outcome::terminated: result.was_terminated = true; [[fallthrough]];
    case Outcome::crash: result.status = Status::crash; break;
    case Outcome::timeout: result.status = Status::timeout; break;
    case Outcome::error: result.status = Status::fail; break;
    default: return result;
  }
  result.reason = "while the backend was opened: " + result.reason;
  return result;
}

Result left_out_result(const Case& test, const BackendInfo& backend) {
  return {.id = test.id,
          .backend = backend.name,
          .target = backend.target,
          .reason = "the budget had no time for it",
          .was_left_out = true};
}

// Such a case is declined before it is built, so no budget need leave it out.
bool is_declined_at_once(const Case& test, const BackendInfo& backend) {
  return test.file.empty() &&
         (!takes(backend, test.id) || !backend.limits.knows_operation(operation_of(test.id).signature));
}

// Returns the time that a budget keeps back for explaining a failure. That launches it again for its cause,
// and again for its advice and its reproducer.
Seconds time_to_explain(const Result& result) {
  return is_failure(result.status) ? Seconds(1 + (4 * result.seconds)) : Seconds(0);
}

// Not so where the device had gone, or where a shutdown or a scheduler ended the worker just before us.
bool is_final(const Result& result) { return result.status != Status::skipped && !result.was_terminated; }

bool is_right(const Result& result) { return result.status == Status::pass || result.status == Status::weak; }

// The kernel answered each launch, rightly or not.
bool got_through(const Result& result) {
  return is_right(result) || (result.status == Status::fail && result.reason.empty());
}

// One result for two runs of a case, the first of which was right.
Result after_soak(const Result& earlier, Result later) {
  if (is_right(later) && later.digest != earlier.digest) {
    later.launches.add({0, 1, "the bits changed between two rounds of launches"});
    later.digest = earlier.digest;
  }
  if (!is_right(later) && !fails_run(later.status)) {
    later.status = Status::fail;
    later.evidence = earlier.evidence;
    later.reason = "it ran at first, but no longer in the soak: " + later.reason;
  }
  Launches launches = earlier.launches;
  launches.add(later.launches);
  later.launches = std::move(launches);
  later.seconds += earlier.seconds;
  return later;
}

class Runner {
 public:
  Runner(const RunOptions& options, const std::atomic<bool>& cancelled, const Progress& progress,
         const Checkpoints& checkpoints, const std::vector<Plan>& plans, Clock::time_point attempt_start)
      : options_(options),
        cancelled_(cancelled),
        progress_(progress),
        checkpoints_(checkpoints),
        attempt_start_(attempt_start) {
    for (const Plan& plan : plans) {
      headway_.planned += std::ssize(plan.cases);
      for (size_t i = 0; i < plan.cases.size(); ++i) headway_.work_left += work_of(plan, i);
    }
  }

  Clock::time_point start() const { return start_; }
  bool was_cut_short() const { return was_cut_short_; }

  void resume(std::vector<Plan>& plans, RunReport earlier) {
    start_ -= std::chrono::duration_cast<Clock::duration>(Seconds(earlier.seconds));
    std::map<std::pair<std::string, int64_t>, Result*> latest;
    for (Result& result : earlier.results) latest[{result.backend, result.position}] = &result;
    for (Plan& plan : plans) {
      for (size_t i = 0; i < plan.cases.size(); ++i) {
        const auto found = latest.find({plan.backend.info().name, static_cast<int64_t>(plan.positions[i])});
        if (found == latest.end() || found->second->id != plan.cases[i].id || !is_final(*found->second))
          continue;
        report_progress(plan, i, plan.judged[i].emplace(std::move(*found->second)));
      }
    }
  }

  // Devices work at the same time, and the backends of one device in turn.
  void run(std::vector<Plan>& plans) {
    std::map<int, std::vector<Plan*>> by_device;
    for (Plan& plan : plans) by_device[plan.backend.info().device_number].push_back(&plan);
    in_parallel(std::ssize(by_device), std::ssize(by_device), [&](int64_t index, int64_t) {
      try {
        run_device(std::next(by_device.begin(), index)->second);
      } catch (...) {
        has_thrown_ = true;
        throw;
      }
    });
  }

 private:
  using Executors = std::vector<std::unique_ptr<Executor>>;

  bool is_stopped() const { return cancelled_ || has_thrown_; }

  // A lone executor works in this thread, as a Python kernel needs.
  void for_each_index(const Executors& executors, size_t count,
                      const std::function<void(size_t, Executor*)>& action) const {
    in_parallel(static_cast<int64_t>(count), std::ssize(executors), [&](int64_t index, int64_t thread) {
      if (!is_stopped()) action(static_cast<size_t>(index), executors[static_cast<size_t>(thread)].get());
    });
  }

  // The first is null if the backend did not open.
  Executors open_executors(Plan& plan) const {
    const bool available = plan.backend.info().available;
    Executors executors;
    executors.push_back(available ? plan.backend.take_executor() : nullptr);
    for (int job = 1; available && job < std::min<int64_t>(options_.jobs, std::ssize(plan.cases)); ++job) {
      // A device that admits one process leaves the work to the executors that did open.
      if (std::unique_ptr<Executor> executor = plan.backend.take_executor())
        executors.push_back(std::move(executor));
    }
    return executors;
  }

  void run_device(const std::vector<Plan*>& plans) {
    const auto is_available = [](const Plan* plan) { return plan->backend.info().available; };
    const auto sharing = std::ranges::count_if(plans, is_available);
    int64_t turn = 0;
    for (Plan* const plan : plans) {
      const Executors executors = open_executors(*plan);
      // Each backend of a device gets an equal share of the budget that is left.
      const bool is_limited = executors.front() && options_.budget.count() > 0;
      const Clock::time_point deadline =
          is_limited ? Clock::now() + ((attempt_start_ + options_.budget - Clock::now()) / (sharing - turn))
                     : Clock::time_point::max();
      if (is_limited) run_until(deadline, *plan, executors);
      for_each_index(executors, plan->cases.size(), [&](size_t i, Executor* executor) {
        if (plan->judged[i]) return;
        keep(*plan, i,
             executor == nullptr ? unopened_result(plan->cases[i], plan->backend)
                                 : first_run_of(*plan, i, *executor));
      });
      if (executors.front()) {
        look_after_absences(*plan, executors);
        soak(*plan, executors, Seconds(options_.duration) * ++turn / sharing);
      }
      finish(*plan, executors.front().get(), deadline);
      close(*plan, executors);
      // The soak, the look at the device or the close may not have come to its end.
      if (is_stopped()) was_cut_short_ = true;
    }
  }

  // Gives every case a result, unless the run is stopped. Those that find no time are left out.
  void run_until(Clock::time_point deadline, Plan& plan, const Executors& executors) {
    CaseQueue queue(plan.cases, options_.seed);
    // Explaining failures may take a quarter of the time.
    const Seconds most_kept = (deadline - Clock::now()) / 4;
    Seconds kept(0);
    std::mutex queue_mutex;
    const auto learn = [&](size_t i) {
      const std::scoped_lock lock(queue_mutex);
      if (const std::optional<Result>& result = plan.judged[i]) {
        queue.learn(i, *result);
        kept = std::min(kept + time_to_explain(*result), most_kept);
      }
    };
    const auto take = [&] {
      const std::scoped_lock lock(queue_mutex);
      return is_stopped() ? std::nullopt : queue.take(Seconds(deadline - Clock::now() - kept).count());
    };
    for (size_t i = 0; i < plan.cases.size(); ++i) {
      if (!plan.judged[i] && is_declined_at_once(plan.cases[i], plan.backend.info()))
        keep(plan, i, first_run_of(plan, i, *executors.front()));
      learn(i);
    }
    for_each_index(executors, executors.size(), [&](size_t, Executor* executor) {
      while (const std::optional<size_t> i = take()) {
        keep(plan, *i, first_run_of(plan, *i, *executor));
        learn(*i);
      }
    });
    for (size_t i = 0; i < plan.cases.size() && !is_stopped(); ++i) {
      if (!plan.judged[i]) keep(plan, i, left_out_result(plan.cases[i], plan.backend.info()));
    }
  }

  // A device that was away for a while gets those cases again. One that stays away fails the run.
  void look_after_absences(Plan& plan, const Executors& executors) {
    const auto lacked_device = [](const std::optional<Result>& each) {
      return each && each->lacked_device && each->status == Status::skipped;
    };
    const Case* known_to_run = nullptr;
    const auto look_for_one_that_ran = [&] {
      const auto ran = std::ranges::find_if(plan.judged, [](const std::optional<Result>& each) {
        return each && (got_through(*each) || each->lost_device_midway);
      });
      if (ran != plan.judged.end())
        known_to_run = &plan.cases[static_cast<size_t>(ran - plan.judged.begin())];
    };
    look_for_one_that_ran();
    for_each_index(executors, plan.cases.size(), [&](size_t i, Executor* executor) {
      if (lacked_device(plan.judged[i])) keep(plan, i, first_run_of(plan, i, *executor));
    });
    look_for_one_that_ran();
    if (known_to_run == nullptr) return;
    for (const std::unique_ptr<Executor>& executor : executors) {
      if (is_stopped() || !plan.faults.empty() || std::ranges::none_of(plan.judged, lacked_device)) return;
      if (std::optional<std::string> loss =
              loss_of_device(*known_to_run, options_.seed, plan.backend.info(), *executor))
        plan.faults.push_back(*std::move(loss));
    }
  }

  std::optional<Result> first_run_of(const Plan& plan, size_t i, Executor& executor) const {
    return run_case(plan.cases[i], options_.seed, plan.backend.info(), executor, cancelled_,
                    {.repeat = options_.repeat}, options_.diagnostics);
  }

  // A kernel that has spoilt its heap or its device often shows it only here.
  void close(Plan& plan, const Executors& executors) {
    for (const std::unique_ptr<Executor>& executor : executors) {
      if (!executor || is_stopped()) return;
      const Reply reply = executor->close();
      const std::string fault = plan.backend.info().name + " did not close: " + reply.value("reason");
      if (reply.outcome == Outcome::ok || reply.outcome == Outcome::cancelled || contains(plan.faults, fault))
        continue;
      plan.faults.push_back(fault);
      const std::scoped_lock lock(mutex_);
      if (checkpoints_.record_fault && reply.outcome != Outcome::terminated) checkpoints_.record_fault(fault);
    }
  }

  // Launches the cases that were right again and again, until the run has lasted `until`.
  void soak(Plan& plan, const Executors& executors, Seconds until) {
    const auto left = [&] { return until - (Clock::now() - start_); };
    while (left() > Seconds(0) && !is_stopped()) {
      std::vector<size_t> right;
      for (size_t i = 0; i < plan.judged.size(); ++i) {
        const std::optional<Result>& result = plan.judged[i];
        if (result && is_right(*result)) right.push_back(i);
      }
      if (right.empty()) return;
      for_each_index(executors, right.size(), [&](size_t turn, Executor* executor) {
        if (left() <= Seconds(0)) return;
        const size_t i = right[turn];
        const auto rounds = ceil_div(static_cast<int64_t>(right.size() - turn), std::ssize(executors));
        // Short turns keep the journal up to date.
        const Seconds share = std::min<Seconds>(left() / rounds, std::chrono::minutes(1));
        std::optional<Result> later = run_case(plan.cases[i], options_.seed, plan.backend.info(), *executor,
                                               cancelled_, {.time = share}, options_.diagnostics);
        if (later) keep(plan, i, after_soak(*plan.judged[i], *std::move(later)));
      });
    }
  }

  void keep(Plan& plan, size_t i, std::optional<Result> result) {
    // The signal that cancelled the run may have reached the worker too.
    if (!result || (cancelled_ && result->status == Status::crash)) return;
    result->position = static_cast<int64_t>(plan.positions[i]);
    const std::scoped_lock lock(mutex_);
    // A failure that replaces a pass is written twice, or one damaged line would bring the pass back.
    const std::optional<Result>& earlier = plan.judged[i];
    const int copies = earlier && is_right(*earlier) && !is_right(*result) ? 2 : 1;
    for (int copy = 0; checkpoints_.record && copy < copies; ++copy)
      checkpoints_.record(*result, Seconds(Clock::now() - start_).count());
    if (!plan.judged[i]) {
      // A case that was declined took no time, and says nothing of the pace.
      if (result->launches.count > 0) headway_.work_done += work_of(plan, i);
      report_progress(plan, i, *result);
    }
    plan.judged[i] = std::move(result);
  }

  static double work_of(const Plan& plan, size_t i) {
    return plan.backend.info().available ? static_cast<double>(estimated_cost(plan.cases[i])) : 0;
  }

  void report_progress(const Plan& plan, size_t i, Result result) {
    plan.waivers.apply(result);
    ++headway_.done;
    headway_.work_left -= work_of(plan, i);
    progress_(result, headway_);
  }

  // Results keep the order of the cases, however many jobs there are.
  void finish(Plan& plan, Executor* executor, Clock::time_point deadline) const {
    for (std::optional<Result>& result : plan.judged) {
      if (result) plan.waivers.apply(plan.results.emplace_back(*std::move(result)));
    }
    plan.applied = options_.shard.is_whole()
                       ? plan.waivers.close(plan.results, options_.tier, fit_for(plan.backend.info()))
                       : plan.waivers.leave_open(plan.results);
    if (executor == nullptr || has_thrown_) return;
    options_.diagnostics.diagnose(plan.results, plan.cases,
                                  {*executor, plan.backend.info(), options_.seed, options_.reproducer_folder,
                                   cancelled_, options_.shrinks, deadline});
  }

  const RunOptions& options_;
  const std::atomic<bool>& cancelled_;
  const Progress& progress_;
  const Checkpoints& checkpoints_;
  Clock::time_point attempt_start_;  // A budget counts from here, so each attempt has all of it.
  Clock::time_point start_ = Clock::now();
  std::atomic<bool> has_thrown_ = false;
  std::atomic<bool> was_cut_short_ = false;
  std::mutex mutex_;
  Headway headway_{};
};

std::vector<Plan> plan_run(std::vector<Backend>& backends, const std::vector<Waiver>& users_waivers,
                           const RunOptions& options, RunReport& report) {
  std::vector<Plan> plans;
  Digest selection;
  for (Backend& backend : backends) {
    std::vector<Waiver> waivers = users_waivers;
    if (options.shipped_waivers && !backend.shipped_waivers().empty()) {
      std::ranges::move(read_waiver_file(backend.shipped_waivers()), std::back_inserter(waivers));
    }
    std::vector<Case> cases =
        select_for(backend.info(), options.patterns, options.tier, options.reach, options.seed);
    for (const Case& test : cases) selection.add(test.id);
    Plan& plan = plans.emplace_back(Plan{backend, WaiverBook(waivers, backend.info())});
    plan.positions = positions_in(cases, options.shard);
    for (const size_t position : plan.positions) plan.cases.push_back(std::move(cases[position]));
    plan.judged.resize(plan.cases.size());
    report.backends.push_back(backend.info());
    report.selected += std::ssize(cases);
    report.planned += std::ssize(plan.cases);
  }
  report.selection = selection.text();
  return plans;
}

}  // namespace

RunReport run(const RunOptions& options, const Installation& installation, const std::atomic<bool>& cancelled,
              const Progress& progress, const Checkpoints& checkpoints) {
  const Clock::time_point attempt_start = Clock::now();
  if (options.budget.count() > 0 && options.duration.count() > 0)
    throw UsageError("--budget ends a run early and --duration makes it longer: drop one");
  RunReport report{.version = FPCONFORM_VERSION,
                   .tier = options.tier,
                   .seed = options.seed,
                   .patterns = options.patterns,
                   .reach = options.reach,
                   .shard = options.shard,
                   .repeat = options.repeat,
                   .duration = options.duration.count()};
  report.budget = options.budget.count();
  report.counts_coverage = options.diagnostics.cover != nullptr;
  note_start(report, options.required_targets);
  // A thread that a kernel left running may end the process between two launches.
  const platform::ExitGuard guard;
  const std::vector<Waiver> users_waivers = read_waiver_files(options.waiver_files);
  std::vector<Backend> backends = open_backends(options.backends, installation, options.backend, cancelled);
  std::vector<Plan> plans = plan_run(backends, users_waivers, options, report);

  Runner runner(options, cancelled, progress, checkpoints, plans, attempt_start);
  // A backend that was interrupted while it opened is not described as it is.
  if (checkpoints.resume && !cancelled) {
    RunReport earlier = checkpoints.resume(report);
    report.started = earlier.started;
    add_new(report.hosts, earlier.hosts);
    report.faults = earlier.faults;
    runner.resume(plans, std::move(earlier));
  }
  runner.run(plans);

  for (Plan& plan : plans) {
    for (size_t i = 0; i < plan.cases.size(); ++i) {
      if (!plan.judged[i]) report.never_run.emplace_back(plan.backend.info().name, plan.cases[i].id);
    }
    std::ranges::move(plan.results, std::back_inserter(report.results));
    add_new(report.faults, plan.faults);
    std::ranges::move(plan.applied, std::back_inserter(report.waivers));
  }
  report.cut_short = runner.was_cut_short();
  if (checkpoints.record_end && report.complete()) checkpoints.record_end(report.faults);
  conclude(report, runner.start());
  return report;
}

}  // namespace fpconform
