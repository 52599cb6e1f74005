#include "engine/run_case.h"

#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <set>

#include "engine/operations.h"
#include "engine/pictures.h"
#include "engine/room.h"
#include "engine/selection.h"
#include "framework/digest.h"
#include "framework/staging.h"

namespace fpconform {
namespace {

// The first element that differs, or "". Unwritten ones hold each launch's own filler, and are no difference.
std::string difference(const Outputs& first, const Outputs& later) {
  for (size_t which = 0; which < first.size(); ++which) {
    const Tensor& left = first[which].tensor;
    const Tensor& right = later[which].tensor;
    if (std::memcmp(left.bytes().data(), right.bytes().data(), left.bytes().size()) == 0) continue;
    const std::vector<bool>& unwritten = first[which].unwritten;
    for (int64_t i = 0; i < left.size(); ++i) {
      if (left.code(i) == right.code(i) || (!unwritten.empty() && unwritten[static_cast<size_t>(i)]))
        continue;
      return fmt::format("{} was {:#x}, then {:#x}", element_of(left, i).name, left.code(i), right.code(i));
    }
  }
  return {};
}

uint64_t digest_of(const Outputs& outputs) {
  Digest digest;
  for (const Output& each : outputs) digest.add(each.tensor.bytes());
  return digest.value();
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

// Launches may differ, as sums by atomic additions do, but each must be right. Only the first with each
// filler is kept, so that a soak needs no more memory than any run.
class LaunchSeries {
 public:
  LaunchSeries(const Problem& problem, const Declaration& declaration, Trial& trial)
      : problem_(problem), declaration_(declaration), trial_(trial) {}

  void add(Observation launch) {
    const int64_t number = trial_.launches.count++;
    if (number < 2) {
      firsts_.push_back(std::move(launch));
      if (number == 1) judge_firsts();
      return;
    }
    const Outputs& same_filler = firsts_[static_cast<size_t>(number % 2)].outputs;
    const bool is_new = !difference(same_filler, launch.outputs).empty();
    trial_.varies_on_same_memory = trial_.varies_on_same_memory || is_new;
    compare(launch, is_new);
  }

  // One launch leaves open whether an output that equals its filler was written.
  bool is_inconclusive() const { return firsts_.size() == 1 && holds_filler(firsts_[0].outputs); }

  void finish() {
    if (firsts_.size() == 1) judge_first();
    if (trial_.outputs.empty()) trial_.outputs = std::move(firsts_[0].outputs);
    if (trial_.varies && trial_.verdict.wrong > 0)
      trial_.verdict.notes.emplace_back(
          "the outputs differ between launches: a race, or a read of padding or of the old output");
  }

 private:
  Verdict judge(const Outputs& outputs) const {
    return find_operation(problem_.op).judge(problem_, outputs, declaration_);
  }

  void judge_first() {
    trial_.verdict = judge(firsts_[0].outputs);
    add_news(trial_.verdict, firsts_[0].memory);
  }

  void judge_firsts() {
    mark_unwritten(firsts_[0].outputs, firsts_[1].outputs);
    judge_first();
    compare(firsts_[1], true);
  }

  void compare(const Observation& launch, bool is_new) {
    add_news(trial_.verdict, launch.memory);
    const std::string differing = difference(firsts_[0].outputs, launch.outputs);
    if (differing.empty()) return;
    trial_.varies = true;
    trial_.launches.add({0, 1, fmt::format("{} in launch {}", differing, trial_.launches.count)});
    if (!is_new) return;
    const Verdict own = judge(launch.outputs);
    if (trial_.verdict.wrong == 0 && own.wrong > 0) trial_.outputs = launch.outputs;
    add_news(trial_.verdict, own);
  }

  const Problem& problem_;
  const Declaration& declaration_;
  Trial& trial_;
  std::vector<Observation> firsts_;
};

class CaseRun {
 public:
  CaseRun(const Case& test, const BackendInfo& backend, Executor& executor, const Soak& soak, Result& result)
      : test_(test), backend_(backend), executor_(executor), soak_(soak), result_(result) {}

  const Digest& digest() const { return digest_; }

  // Runs each of the backend's kernels for the problem. Returns the reply that stopped the part, if one did.
  std::optional<Reply> run_part(const Problem& problem, int part) {
    Verdict verdict;
    std::optional<Reply> stop;
    // A set, so that one more kernel with the same outputs changes nothing.
    std::set<uint64_t> digests;
    for (int64_t variant = 0, variants = 1; variant < variants && !stop; ++variant) {
      // Only the first kernel's reply tells how many there are. It gets half of the time, and the others the
      // rest.
      Soak share = soak_;
      share.time /= 2.0 * static_cast<double>(test_.parts * std::max<int64_t>(variants - 1, 1));
      Trial trial = try_problem(executor_, problem, backend_.declaration, test_.launches, variant, share);
      result_.launches.add(trial.launches);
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
        result_.pictures = draw_pictures(problem, trial.outputs, trial.verdict);
      }
      trial.verdict.first_wrong_tensor.reset();
      digests.insert(digest_of(trial.outputs));
      if (variant == 0) {
        verdict = trial.verdict;
      } else {
        add_news(verdict, trial.verdict);
      }
    }
    for (const uint64_t each : digests) digest_.add(each);
    for (Mismatch& mismatch : verdict.mismatches) mismatch.part = part;
    if (test_.parts > 1 && !verdict.where.empty())
      verdict.where.push_back(fmt::format("first in part {} of {}", part + 1, test_.parts));
    result_.verdict.add(verdict);
    return stop;
  }

 private:
  void record_checks(const Problem& problem, const Reply& reply) {
    if (!result_.checks.empty()) return;
    result_.checks = {"values", "outputs-written", "guard-zones", "inputs-unchanged"};
    if (test_.launches * soak_.repeat > 1) result_.checks.emplace_back("repeated-launches");
    if (problem.outputs.front().padding.row != 0) result_.checks.emplace_back("padding");
    for (const std::string& check : split(reply.value("unchecked"), ',')) std::erase(result_.checks, check);
  }

  const Case& test_;
  const BackendInfo& backend_;
  Executor& executor_;
  const Soak& soak_;
  Result& result_;
  Digest digest_;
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
                  int launch_count, int64_t variant, const Soak& soak) {
  const auto start = std::chrono::steady_clock::now();
  Trial trial;
  LaunchSeries series(problem, declaration, trial);
  const auto wants_more = [&] {
    return trial.launches.count < launch_count * soak.repeat || series.is_inconclusive() ||
           (!trial.verdict.failed() && std::chrono::steady_clock::now() - start < soak.time);
  };
  while (wants_more()) {
    if (soak.cancelled != nullptr && *soak.cancelled) return {.reply = {Outcome::cancelled}};
    const Filler filler = trial.launches.count % 2 == 0 ? Filler::nan : Filler::large;
    Observation launch = observe(executor, problem, filler, variant);
    if (launch.reply.outcome != Outcome::ok) return {.reply = launch.reply, .launches = trial.launches};
    trial.reply = launch.reply;
    series.add(std::move(launch));
  }
  series.finish();
  return trial;
}

Problem problem_for(const Case& test, uint64_t seed, int part, const BackendInfo& backend) {
  Problem problem = test.problem(seed, part);
  problem.align_padding(backend.limits.shapes.alignment);
  return problem;
}

std::optional<Result> run_case(const Case& test, uint64_t seed, const BackendInfo& backend,
                               Executor& executor, const std::atomic<bool>& cancelled, Soak soak) {
  const auto start = std::chrono::steady_clock::now();
  Result result{.id = test.id,
                .backend = backend.name,
                .target = backend.target,
                .file = test.file,
                .hunts = std::string(test.aim.hunts)};
  soak.cancelled = &cancelled;
  CaseRun run(test, backend, executor, soak, result);
  std::optional<Reply> stop;
  if (test.file.empty() && !takes(backend, test.id))
    stop = Reply::because(Outcome::unsupported, "it is not among the cases that the kernel takes");
  const Room room(test, executor);
  if (!stop && !room.shortage().empty()) stop = Reply::because(Outcome::unavailable, room.shortage());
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
    if (!result.verdict.failed()) result.digest = run.digest().text();
  }
  if (result.status == Status::unsupported || result.status == Status::skipped) {
    result.verdict = {};
    result.checks.clear();
    result.launches = {};
  } else {
    result.evidence = backend.evidence;
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace fpconform
