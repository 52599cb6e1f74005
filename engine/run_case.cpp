#include "engine/run_case.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "engine/operations.h"
#include "engine/selection.h"
#include "framework/staging.h"

namespace fpconform {
namespace {

// Unwritten elements hold each launch's own filler, and are no difference.
bool same_outputs(const Outputs& first, const Outputs& later) {
  for (size_t which = 0; which < first.size(); ++which) {
    const Tensor& left = first[which].tensor;
    const Tensor& right = later[which].tensor;
    if (std::memcmp(left.bytes().data(), right.bytes().data(), left.bytes().size()) == 0) continue;
    const std::vector<bool>& unwritten = first[which].unwritten;
    for (int64_t i = 0; i < left.size(); ++i) {
      if (left.code(i) != right.code(i) && (unwritten.empty() || !unwritten[static_cast<size_t>(i)]))
        return false;
    }
  }
  return true;
}

// Adds what a later launch showed and the earlier ones did not, so that no output is counted twice.
void add_news(Verdict& verdict, Verdict later) {
  std::erase_if(later.findings,
                [&](const auto& finding) { return verdict.findings.contains(finding.first); });
  if (!later.failed()) return;
  std::erase_if(later.mismatches, [&](const Mismatch& m) { return !later.findings.contains(m.symptoms); });
  later.strength = {};
  later.wrong = std::max<int64_t>(later.wrong - verdict.wrong, 0);
  verdict.add(later);
}

void add_name(std::vector<std::string>& names, const Reply& reply) {
  std::string name = reply.value("implementation");
  if (!name.empty() && !contains(names, name)) names.push_back(std::move(name));
}

int64_t variants_in(const Reply& reply) {
  return std::max(std::strtoll(reply.value("variants").c_str(), nullptr, 10), 1LL);
}

// Launches may differ, as sums by atomic additions do, but each must be right.
void judge_launches(const Problem& problem, const Declaration& declaration,
                    std::vector<Observation>& launches, Trial& trial) {
  const auto judge = find_operation(problem.op).judge;
  mark_unwritten(launches[0].outputs, launches[1].outputs);
  trial.verdict = judge(problem, launches[0].outputs, declaration);
  size_t shown = 0;
  for (size_t i = 0; i < launches.size(); ++i) {
    add_news(trial.verdict, launches[i].memory);
    if (same_outputs(launches[0].outputs, launches[i].outputs)) continue;
    trial.varies = true;
    trial.varies_on_same_memory =
        trial.varies_on_same_memory || !same_outputs(launches[i % 2].outputs, launches[i].outputs);
    const Verdict own = judge(problem, launches[i].outputs, declaration);
    if (trial.verdict.wrong == 0 && own.wrong > 0) shown = i;
    add_news(trial.verdict, own);
  }
  trial.outputs = std::move(launches[shown].outputs);
  if (trial.varies && trial.verdict.wrong > 0)
    trial.verdict.notes.emplace_back(
        "the outputs differ between launches: a race, or a read of padding or of the old output");
}

class CaseRun {
 public:
  CaseRun(const Case& test, const BackendInfo& backend, Executor& executor, Result& result)
      : test_(test), backend_(backend), executor_(executor), result_(result) {}

  // Runs each of the backend's kernels for the problem. Returns the reply that stopped the part, if one did.
  std::optional<Reply> run_part(const Problem& problem, int part) {
    Verdict verdict;
    std::optional<Reply> stop;
    for (int64_t variant = 0, variants = 1; variant < variants && !stop; ++variant) {
      const Trial trial = try_problem(executor_, problem, backend_.declaration, test_.launches, variant);
      if (variant == 0) variants = variants_in(trial.reply);
      add_name(result_.implementations, trial.reply);
      if (trial.verdict.failed() || trial.reply.outcome == Outcome::error)
        add_name(result_.failed_implementations, trial.reply);
      if (trial.reply.outcome != Outcome::ok) {
        stop = trial.reply;
        if (variants > 1)
          verdict.notes.push_back(fmt::format("stopped at kernel {} of {}", variant + 1, variants));
        continue;
      }
      record_checks(problem, trial.reply);
      if (trial.verdict.failed() && !verdict.failed() && !result_.verdict.failed()) {
        result_.failed_part = part;
        result_.failed_variant = variant;
      }
      if (variant == 0) {
        verdict = trial.verdict;
      } else {
        add_news(verdict, trial.verdict);
      }
    }
    for (Mismatch& mismatch : verdict.mismatches) mismatch.part = part;
    if (test_.parts > 1 && !verdict.where.empty())
      verdict.where.push_back(fmt::format("first in part {} of {}", part + 1, test_.parts));
    result_.verdict.add(verdict);
    return stop;
  }

 private:
  void record_checks(const Problem& problem, const Reply& reply) {
    if (!result_.checks.empty()) return;
    result_.checks = {"values", "outputs-written", "guard-zones", "inputs-unchanged", "repeated-launches"};
    if (problem.outputs.front().padding.row != 0) result_.checks.emplace_back("padding");
    for (const std::string& check : split(reply.value("unchecked"), ',')) std::erase(result_.checks, check);
  }

  const Case& test_;
  const BackendInfo& backend_;
  Executor& executor_;
  Result& result_;
};

Status status_after(const Reply& stop, Result& result) {
  result.reason = stop.value("reason");
  const auto died = [&](Symptom symptom, Status status) {
    // The kernels that were wrong before do not account for one that died without a name.
    if (stop.value("implementation").empty()) result.failed_implementations.clear();
    ++result.verdict.findings[{symptom}];
    return status;
  };
  switch (stop.outcome) {
    case Outcome::crash: return died(Symptom::crash, Status::crash);
    case Outcome::timeout: return died(Symptom::timeout, Status::timeout);
    // A case with a declined part is never a pass, but what its other parts got wrong stays wrong.
    case Outcome::unsupported: return result.verdict.failed() ? Status::fail : Status::unsupported;
    case Outcome::unavailable: return result.verdict.failed() ? Status::fail : Status::skipped;
    default: return died(Symptom::error, Status::fail);
  }
}

}  // namespace

Trial try_problem(Executor& executor, const Problem& problem, const Declaration& declaration,
                  int launch_count, int64_t variant) {
  Trial trial;
  std::vector<Observation> launches;
  while (std::ssize(launches) < launch_count) {
    const Filler filler = launches.size() % 2 == 0 ? Filler::nan : Filler::large;
    trial.reply = launches.emplace_back(observe(executor, problem, filler, variant)).reply;
    if (trial.reply.outcome != Outcome::ok) return trial;
  }
  judge_launches(problem, declaration, launches, trial);
  return trial;
}

Problem problem_for(const Case& test, uint64_t seed, int part, const BackendInfo& backend) {
  Problem problem = test.problem(seed, part);
  problem.align_padding(backend.limits.shapes.alignment);
  return problem;
}

std::optional<Result> run_case(const Case& test, uint64_t seed, const BackendInfo& backend,
                               Executor& executor, const std::atomic<bool>& cancelled) {
  const auto start = std::chrono::steady_clock::now();
  Result result{.id = test.id,
                .backend = backend.name,
                .target = backend.target,
                .file = test.file,
                .hunts = std::string(test.aim.hunts)};
  CaseRun run(test, backend, executor, result);
  std::optional<Reply> stop;
  if (test.file.empty() && !takes(backend, test.id))
    stop = Reply::because(Outcome::unsupported, "it is not among the cases that the kernel takes");
  for (int part = 0; part < test.parts && !stop; ++part) {
    if (cancelled) return std::nullopt;
    const Problem problem = problem_for(test, seed, part, backend);
    if (const std::optional<Feature> lacking = backend.limits.lacks(problem)) {
      stop =
          Reply::because(Outcome::unsupported, fmt::format("the kernel does not take {}", name_of(*lacking)));
    } else {
      stop = run.run_part(problem, part);
    }
  }
  if (stop && stop->outcome == Outcome::cancelled) return std::nullopt;

  if (stop) {
    result.status = status_after(*stop, result);
  } else {
    result.status = status_of(result.verdict);
  }
  if (result.status == Status::unsupported || result.status == Status::skipped) {
    result.verdict = {};
    result.checks.clear();
  } else {
    result.evidence = backend.evidence;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace fpconform
