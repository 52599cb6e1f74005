#include "engine/run/run_case.h"

#include <fmt/format.h>

#include <chrono>
#include <map>
#include <mutex>
#include <set>

#include "engine/folding.h"
#include "engine/run/memory_reservation.h"
#include "engine/run/selection.h"
#include "framework/digest.h"
#include "framework/error.h"
#include "framework/execution/shared_executor.h"
#include "framework/execution/staging.h"
#include "framework/layout.h"
#include "framework/parallel.h"
#include "operations/flags.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

Reply withheld_for(std::string_view word) {
  return Reply::because(
      Outcome::withheld,
      fmt::format(
          "the backend does not say that it knows {}: one that does replies to open with understands = {}",
          word, word));
}

// Turns the reply into an error if its count is none that a run could get through.
int64_t variants_in(Reply& reply) {
  constexpr int64_t kMostVariants = 1024;
  const std::string count = reply.value("variants");
  try {
    return count.empty() || reply.outcome != Outcome::ok
               ? 1
               : std::max<int64_t>(parse_integer("the backend's count of variants", count, 0, kMostVariants),
                                   1);
  } catch (const UsageError& error) {
    reply = Reply::because(Outcome::error, error.what());
    return 1;
  }
}

// Returns "KERNEL: KEY=VALUE, ...", or "" if the kernel declares nothing for itself.
std::string declaration_line(const Reply& reply) {
  const std::vector<std::string> keys = pair_texts(reply.declared(), "=");
  const std::string kernel = reply.value("implementation");
  return (kernel.empty() || keys.empty() ? "" : kernel + ": ") + join(keys, ", ");
}

// At some shapes two families of cases are the same problem. A kernel for one is no evidence for the other.
std::optional<Reply> refusal_of_credit(const Reply& reply, const Case& test) {
  std::vector<std::string> patterns;
  for (const auto& [key, value] : reply.properties) {
    if (key == "covers") patterns.push_back(value);
  }
  if (reply.outcome != Outcome::ok || patterns.empty() || !test.file.empty() ||
      matches_any(patterns, test.id))
    return std::nullopt;
  return Reply::because(Outcome::unsupported,
                        "the backend could only run it as a case of " + join(patterns, " or "));
}

// The kernel's reply decides, and then what its backend said on opening. Nothing is inferred from a reason.
Lack lack_of(const Reply& refusal, const BackendInfo& backend, const std::string& id) {
  for (const Lack lack : {Lack::hardware, Lack::kernel}) {
    if (refusal.value("lacks") == name_of(lack)) return lack;
  }
  for (const auto& [pattern, lack] : backend.lacks) {
    if (selects(normalized_pattern(pattern), id)) return lack;
  }
  return Lack::unsaid;
}

// What one part adds to its case's result.
struct PartRun {
  Result result;
  std::set<uint64_t> digests;  // a set, so that one more kernel with the same outputs changes nothing
  std::optional<Reply> stop;
};

// Adds parts to a result in the order of their numbers, whichever thread ends first.
class PartFolder {
 public:
  explicit PartFolder(Result& result) : result_(result) {}

  void add(int number, PartRun part) {
    const std::scoped_lock lock(mutex_);
    waiting_.emplace(number, std::move(part));
    while (!stop_ && waiting_.contains(next_)) {
      PartRun next = std::move(waiting_.extract(next_).mapped());
      add_part(result_, std::move(next.result), next_++);
      for (const uint64_t each : next.digests) digest_.add(each);
      stop_ = std::move(next.stop);
    }
    has_failed_ = result_.verdict.failed();
    has_stopped_ = stop_.has_value();
  }

  bool has_failed() const { return has_failed_; }
  bool has_stopped() const { return has_stopped_; }

  // Returns the reply that stopped the case, if one did.
  std::optional<Reply> finish() {
    if (!stop_ && !has_failed_) result_.digest = digest_.text();
    return stop_;
  }

 private:
  Result& result_;
  std::mutex mutex_;
  std::map<int, PartRun> waiting_;
  int next_ = 0;
  Digest digest_;
  std::optional<Reply> stop_;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> has_stopped_ = false;
};

struct CaseRun {
  const Case& test;
  uint64_t seed;
  const BackendInfo& backend;
  const Soak& soak;
  const Diagnostics& diagnostics;
  mutable DigestCache digests{};

  // Returns the reply that stopped the case, if one did.
  std::optional<Reply> run(Executor& executor, Result& result) const {
    PartFolder folder(result);
    const auto take = [&](Executor& on, int number) {
      if (!folder.has_stopped()) folder.add(number, run_part(on, number, !folder.has_failed()));
    };
    if (!test.is_sweep() || !executor.allows_any_thread()) {
      for (int number = 0; number < test.parts; ++number) take(executor, number);
      return folder.finish();
    }
    // A sweep's parts are too small to be judged on several cores. So some are built and judged while the
    // kernel has another. One thread always waits for the kernel, and more than four would only queue for it.
    const int64_t threads = std::min<int64_t>(thread_count() + 1, 4);
    SharedExecutor shared(executor, threads);
    // Most kernels that decline or die do so at once, and then get one launch.
    take(*shared.for_job(0, 0), 0);
    in_parallel(test.parts - 1, threads, [&](int64_t index, int64_t thread) {
      take(*shared.for_job(index + 1, thread), static_cast<int>(index + 1));
    });
    return folder.finish();
  }

  PartRun run_part(Executor& executor, int number, bool wants_pictures) const {
    if (*soak.cancelled) return {.stop = Reply{Outcome::cancelled}};
    const Problem problem = problem_for(test, seed, number, backend);
    if (std::optional<Reply> refusal = refusal_by_limits(backend, problem))
      return {.stop = std::move(refusal)};
    PartRun part = run_variants(executor, problem, wants_pictures);
    std::vector<std::string>& where = part.result.verdict.where;
    if (test.parts > 1 && !where.empty())
      where.push_back(fmt::format("first in part {} of {}", number + 1, test.parts));
    return part;
  }

  // Runs each of the backend's kernels for the problem.
  PartRun run_variants(Executor& executor, const Problem& problem, bool wants_pictures) const {
    PartRun part;
    std::map<Properties, CoverGroup> coverage_by_keys;
    for (int64_t variant = 0, variants = 1; variant < variants; ++variant) {
      // Only the first kernel's reply tells how many there are. It gets half of the time, and the others the
      // rest.
      Soak share = soak;
      share.time /= 2.0 * static_cast<double>(test.parts * std::max<int64_t>(variants - 1, 1));
      // Half of a sweep may overflow to NaN, and a part that holds its filler needs a second launch.
      Trial trial = try_problem(executor, problem, test.judged_by(backend.declaration), test.launches,
                                variant, share, test.is_sweep() ? Filler::large : Filler::nan);
      // A wrong output is wrong for whichever case its kernel is evidence.
      if (!trial.verdict.failed()) part.stop = refusal_of_credit(trial.reply, test);
      if (part.stop) break;
      if (variant == 0) variants = variants_in(trial.reply);
      Result of_kernel = result_of(problem, trial, wants_pictures && !part.result.verdict.failed());
      of_kernel.failed_variant = variant;
      if (trial.reply.outcome != Outcome::ok) {
        part.stop = trial.reply;
        add_repetition(part.result, of_kernel);
        if (variants > 1)
          part.result.verdict.notes.push_back(
              fmt::format("stopped at kernel {} of {}", variant + 1, variants));
        break;
      }
      part.digests.insert(digests.of(trial.outputs));
      if (diagnostics.cover != nullptr) of_kernel.coverage = {coverage_of(problem, trial, coverage_by_keys)};
      if (variant == 0) {
        part.result = std::move(of_kernel);
      } else {
        add_repetition(part.result, of_kernel);
      }
    }
    return part;
  }

  // A library may have dozens of kernels for one problem. Those that declare the same meet the same corners,
  // unless they choose scales.
  CoverGroup coverage_of(const Problem& problem, const Trial& trial,
                         std::map<Properties, CoverGroup>& by_keys) const {
    const auto [place, is_new] = by_keys.try_emplace(trial.reply.declared());
    if (is_new || trial.outputs.size() > 1)
      place->second = diagnostics.cover(test.id, problem, trial.outputs, trial.declaration);
    place->second.kernel = trial.reply.value("implementation");
    return place->second;
  }

  Result result_of(const Problem& problem, const Trial& trial, bool wants_pictures) const {
    Result result{.implementations = {trial.reply.value("implementation")},
                  .kernel_declarations = {declaration_line(trial.reply)},
                  .verdict = trial.verdict,
                  .launches = trial.launches};
    result.verdict.first_wrong_tensor.reset();
    if (trial.verdict.failed() || trial.reply.outcome == Outcome::error)
      result.failed_implementations = result.implementations;
    if (trial.reply.outcome != Outcome::ok) return result;
    result.checks = checks_of(problem, trial.reply);
    if (trial.verdict.failed() && wants_pictures)
      result.pictures = diagnostics.draw(problem, trial.outputs, trial.verdict);
    return result;
  }

  std::vector<std::string> checks_of(const Problem& problem, const Reply& reply) const {
    std::vector<std::string> checks{"values", "outputs-written", "guard-zones", "inputs-unchanged"};
    if (test.launches * soak.repeat > 1) checks.emplace_back("repeated-launches");
    if (problem.outputs.front().padding.row != 0) checks.emplace_back("padding");
    if (problem.find_output("flags") != nullptr) checks.emplace_back("flags");
    for (const auto& [key, value] : reply.properties) {
      for (const std::string& check : split(key == "unchecked" ? value : "", ',')) std::erase(checks, check);
    }
    return checks;
  }
};

// To pack a format of whole bytes changes nothing.
Layout wanted_layout(const Limits& limits, const TensorSpec& spec) {
  const auto wanted = limits.layouts.find(spec.name);
  const bool is_dense =
      wanted == limits.layouts.end() || (wanted->second == Layout::packed && spec.format->bits() >= 8);
  return is_dense ? Layout::dense : wanted->second;
}

void lay_out(Problem& problem, const Limits& limits) {
  const Tensor* const offsets = problem.find_input("offsets");
  for (Tensor& input : problem.inputs) {
    // The scales of A are tiled group by group.
    const bool is_grouped = offsets != nullptr && input.spec().name == "scale_a";
    input.set_layout(wanted_layout(limits, input.spec()), is_grouped ? integers_of(*offsets) : Shape{});
  }
  for (TensorSpec& spec : problem.outputs) spec.layout = wanted_layout(limits, spec);
}

std::optional<TensorSpec> first_unsuited(const Problem& problem) {
  std::vector<TensorSpec> specs = problem.outputs;
  for (const Tensor& input : problem.inputs) specs.push_back(input.spec());
  const auto found =
      std::ranges::find_if(specs, [](const TensorSpec& spec) { return !suits(spec.layout, spec); });
  return found == specs.end() ? std::nullopt : std::optional(*found);
}

Status status_after(const Reply& stop, Result& result) {
  result.reason = stop.value("reason");
  const auto died = [&](Symptom symptom, Status status) {
    // The kernels that were wrong before do not account for one that died without a name.
    if (stop.value("implementation").empty()) result.failed_implementations.clear();
    ++result.verdict.findings[{symptom}];
    return status;
  };
  switch (stop.outcome) {
    case Outcome::terminated: result.was_terminated = true; [[fallthrough]];
    case Outcome::crash: return died(Symptom::crash, Status::crash);
    case Outcome::timeout: return died(Symptom::timeout, Status::timeout);
    // A case with a declined part is never a pass, but what its other parts got wrong stays wrong.
    case Outcome::withheld: result.was_withheld = true; [[fallthrough]];
    case Outcome::unsupported: return result.verdict.failed() ? Status::fail : Status::unsupported;
    case Outcome::unavailable: return result.verdict.failed() ? Status::fail : Status::skipped;
    default: return died(Symptom::error, Status::fail);
  }
}

}  // namespace

Problem problem_for(const Case& test, uint64_t seed, int part, const BackendInfo& backend) {
  Problem problem = test.problem(seed, part);
  problem.align_padding(backend.limits.shapes.alignment);
  ask_for_flags(problem, backend.limits, backend.declaration);
  if (!backend.limits.layouts.empty()) lay_out(problem, backend.limits);
  return problem;
}

std::optional<Reply> refusal_by_limits(const BackendInfo& backend, const Problem& problem) {
  const Signature& signature = find_operation(problem.op).signature;
  if (const std::optional<std::string> word = backend.limits.first_unknown_word(signature, problem))
    return withheld_for(*word);
  if (const std::optional<Feature> lacking = backend.limits.lacks(signature, problem))
    return Reply::because(Outcome::unsupported,
                          fmt::format("the kernel does not take {}", name_of(*lacking)));
  if (const std::optional<TensorSpec> spec =
          backend.limits.layouts.empty() ? std::nullopt : first_unsuited(problem)) {
    return Reply::because(Outcome::unsupported,
                          fmt::format("the kernel wants {} as {}, which does not hold {}", spec->name,
                                      name_of(spec->layout), spec->format->name));
  }
  return std::nullopt;
}

std::optional<std::string> loss_of_device(const Case& known_to_run, uint64_t seed, const BackendInfo& backend,
                                          Executor& executor) {
  const MemoryReservation memory(known_to_run, executor);
  if (!memory.shortage().empty()) return std::nullopt;
  const Reply reply = observe(executor, problem_for(known_to_run, seed, 0, backend), Filler::nan).reply;
  if (reply.outcome == Outcome::ok || reply.outcome == Outcome::cancelled) return std::nullopt;
  return fmt::format("{} lost its device: it ran {}, and no longer does: {}", backend.name, known_to_run.id,
                     reply.value("reason"));
}

std::optional<Result> run_case(const Case& test, uint64_t seed, const BackendInfo& backend,
                               Executor& executor, const std::atomic<bool>& cancelled, Soak soak,
                               const Diagnostics& diagnostics) {
  const auto start = std::chrono::steady_clock::now();
  Result result{.id = test.id,
                .backend = backend.name,
                .target = backend.target,
                .file = test.file,
                .hunts = std::string(test.aim.hunts)};
  soak.cancelled = &cancelled;
  std::optional<Reply> stop;
  if (test.file.empty() && !takes(backend, test.id))
    stop = Reply::because(Outcome::unsupported, "it is not among the cases that the kernel takes");
  if (!stop && !backend.limits.knows_operation(operation_of(test.id).signature))
    stop = withheld_for(result.operation());
  const MemoryReservation memory(test, executor);
  if (!stop && !memory.shortage().empty()) stop = Reply::because(Outcome::unavailable, memory.shortage());
  if (!stop) {
    stop = CaseRun{test, seed, backend, soak, diagnostics}.run(executor, result);
    result.lacked_device = stop && stop->outcome == Outcome::unavailable;
    result.lost_device_midway = result.lacked_device && result.launches.count > 0;
  }
  if (stop && stop->outcome == Outcome::cancelled) return std::nullopt;

  if (!stop) result.verdict.demand_strength(test.judged_by(backend.declaration).must_catch);
  result.status = stop ? status_after(*stop, result) : status_of(result.verdict);
  if (stop && result.status == Status::unsupported) result.lacks = lack_of(*stop, backend, test.id);
  if (result.status == Status::weak) result.reason = result.verdict.weakness();
  if (result.status == Status::unsupported || result.status == Status::skipped) {
    result.verdict = {};
    result.checks.clear();
    result.launches = {};
    result.coverage.clear();
  } else {
    result.evidence = backend.evidence;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace fpconform
