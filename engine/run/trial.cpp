#include "engine/run/trial.h"

#include <fmt/format.h>

#include <cstring>

#include "engine/declaring.h"
#include "engine/folding.h"
#include "framework/error.h"
#include "framework/layout.h"
#include "operations/operation.h"
#include "references/check/best_way.h"

namespace fpconform {
namespace {

// Describes the first element that differs, or returns "". Unwritten ones hold each launch's own filler, and
// are no difference.
std::string difference(const Outputs& first, const Outputs& later) {
  for (size_t which = 0; which < first.size(); ++which) {
    const Tensor& left = first[which].tensor;
    const Tensor& right = later[which].tensor;
    if (std::memcmp(left.bytes().data(), right.bytes().data(), left.bytes().size()) == 0) continue;
    for (int64_t i = 0; i < left.size(); ++i) {
      if (left.code(i) == right.code(i) || !first[which].is_written(i)) continue;
      return fmt::format("{} was {:#x}, then {:#x}", element_of(left, i).name, left.code(i), right.code(i));
    }
  }
  return {};
}

// Kernels for GPTQ's first format differ on the zero point that is stored as all ones. Either way is right,
// if all outputs follow it. Returns the problem as the second kind sees it, if that is another.
std::optional<Problem> without_wrapping(const Problem& problem) {
  for (const Tensor& input : problem.inputs) {
    std::optional<Tensor> zeros =
        input.spec().layout == Layout::gptq_zeros ? unwrapped_gptq_zeros(input) : std::nullopt;
    if (!zeros) continue;
    Problem other = problem;
    other.input(input.spec().name) = *std::move(zeros);
    return other;
  }
  return std::nullopt;
}

Outputs as_written(Outputs outputs) {
  for (Output& each : outputs) each.unwritten.clear();
  return outputs;
}

// Launches may differ, as sums by atomic additions do, but each must be right. Only the first with each
// filler is kept, so that a soak needs no more memory than any run.
class LaunchSeries {
 public:
  LaunchSeries(const Problem& problem, Filler first_filler, Trial& trial)
      : problem_(problem), first_with_nan_(first_filler == Filler::nan ? 0 : 1), trial_(trial) {}

  Filler filler_of(int64_t number) const {
    return number % 2 == first_with_nan_ ? Filler::nan : Filler::large;
  }

  void add(Observation launch) {
    const int64_t number = trial_.launches.count++;
    if (const auto clear = find_operation(problem_.op).clear_padding) clear(problem_, launch.outputs);
    if (number < 2) {
      firsts_.push_back(std::move(launch));
      if (number == 1) compare_first_pair();
      return;
    }
    const Outputs& same_filler = firsts_[static_cast<size_t>(number % 2)].outputs;
    const bool is_new = !difference(same_filler, launch.outputs).empty();
    trial_.varies_on_same_memory = trial_.varies_on_same_memory || is_new;
    compare(launch, is_new);
  }

  // One launch leaves open whether an output that equals its filler was written.
  bool is_inconclusive() const {
    return firsts_.size() == 1 && holds_filler(firsts_[0].outputs, filler_of(0));
  }

  void finish() {
    if (firsts_.size() == 1) record_first_verdict();
    if (trial_.outputs.empty()) trial_.outputs = std::move(firsts_[0].outputs);
    if (trial_.varies && trial_.verdict.wrong > 0)
      trial_.verdict.notes.emplace_back(
          "the outputs differ between launches: a race, or a read of padding or of the old output");
  }

 private:
  Verdict verdict_on(const Outputs& outputs) const {
    Verdict verdict = judge(problem_, outputs, trial_.declaration);
    const std::optional<Problem> other = verdict.failed() ? without_wrapping(problem_) : std::nullopt;
    if (!other) return verdict;
    Verdict second = judge(*other, outputs, trial_.declaration);
    if (!fits_better(second, verdict)) return verdict;
    second.notes.emplace_back("the kernel adds 1 to GPTQ's largest stored zero point without wrapping to 0");
    return second;
  }

  void record_first_verdict() {
    trial_.verdict = verdict_on(firsts_[0].outputs);
    add_unseen_findings(trial_.verdict, firsts_[0].memory);
  }

  // A kernel that reads a stray NaN gives many NaNs under one filler, and the right value of a few may equal
  // the other filler. The launch with NaNs fails all the same, but not for an output that was never written.
  bool equals_fillers_by_chance(const Outputs& after_nan, const Outputs& after_large) const {
    const int64_t marked = std::ranges::count(after_nan.front().unwritten, true);
    return after_nan.size() == 1 && marked > 0 && !verdict_on(as_written(after_large)).failed() &&
           verdict_on(as_written(after_nan)).wrong > marked;
  }

  void compare_first_pair() {
    Outputs& after_nan = firsts_[first_with_nan_].outputs;
    Outputs& after_large = firsts_[1 - first_with_nan_].outputs;
    mark_unwritten(after_nan, after_large);
    if (equals_fillers_by_chance(after_nan, after_large)) {
      for (Observation& launch : firsts_) launch.outputs = as_written(std::move(launch.outputs));
    }
    record_first_verdict();
    compare(firsts_[1], true);
  }

  void compare(const Observation& launch, bool is_new) {
    add_unseen_findings(trial_.verdict, launch.memory);
    const std::string differing = difference(firsts_[0].outputs, launch.outputs);
    if (differing.empty()) return;
    trial_.varies = true;
    trial_.launches.add({0, 1, fmt::format("{} in launch {}", differing, trial_.launches.count)});
    if (!is_new) return;
    const Verdict verdict = verdict_on(launch.outputs);
    if (trial_.verdict.wrong == 0 && verdict.wrong > 0) trial_.outputs = launch.outputs;
    add_unseen_findings(trial_.verdict, verdict);
  }

  const Problem& problem_;
  int64_t first_with_nan_;
  Trial& trial_;
  std::vector<Observation> firsts_;
};

}  // namespace

Trial try_problem(Executor& executor, const Problem& problem, const Declaration& declaration,
                  int launch_count, int64_t variant, const Soak& soak, Filler first_filler) {
  const auto start = std::chrono::steady_clock::now();
  Trial trial;
  LaunchSeries series(problem, first_filler, trial);
  const auto wants_more = [&] {
    return trial.launches.count < launch_count * soak.repeat || series.is_inconclusive() ||
           (!trial.verdict.failed() && std::chrono::steady_clock::now() - start < soak.time);
  };
  while (wants_more()) {
    if (soak.cancelled != nullptr && *soak.cancelled) return {.reply = {Outcome::cancelled}};
    Observation launch = observe(executor, problem, series.filler_of(trial.launches.count), variant);
    if (launch.reply.outcome != Outcome::ok) {
      // However this launch ended, what the earlier ones got wrong stays wrong.
      if (trial.launches.count > 0) series.finish();
      return {.reply = launch.reply, .verdict = trial.verdict, .launches = trial.launches};
    }
    trial.reply = launch.reply;
    try {
      if (trial.launches.count == 0)
        trial.declaration = with_kernels_keys(declaration, launch.reply.declared()).for_problem(problem);
    } catch (const UsageError& error) {
      return {.reply = Reply::because(Outcome::error,
                                      fmt::format("the kernel's own declaration: {}", error.what()))};
    }
    series.add(std::move(launch));
  }
  series.finish();
  return trial;
}

}  // namespace fpconform
