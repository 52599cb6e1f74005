#include "references/replay/replayed_call.h"

#include <fmt/format.h>

#include "references/check/checker.h"

namespace fpconform {
namespace {

constexpr int kReplaysBeforeFailure = 4 * kReplaysOfRound;
constexpr int kMostReplays = 8 * kReplaysOfRound;
// A failure that is this close to its limit gets all the replays.
constexpr double kCloseShare = 1.5;
// The tightest of many limits is so by luck, and further replays would widen it.
constexpr double kLuckOfTightestLimit = 1.5;

}  // namespace

void ReplayedCall::add_exact(std::vector<double> exact, ReplayedTraits traits) {
  outputs_.emplace_back(got_.at(outputs_.size()).tensor, std::move(exact), std::move(traits));
}

void ReplayedCall::add_replay(size_t output, std::span<const double> values) {
  outputs_.at(output).add_replay(values);
  judged_.reset();
}

void ReplayedCall::add_alternative(size_t output, std::span<const double> values) {
  outputs_.at(output).add_alternative(values);
  judged_.reset();
}

bool ReplayedCall::wants_replay() {
  const int done = replays();
  if (done == 0 || done % kReplaysOfRound != 0) return true;
  const Judged& all = judged();
  if (done == kReplaysOfRound) wrong_after_first_round_ = all.verdict.wrong;
  if (!all.verdict.failed() || all.is_gross || done >= kMostReplays) return false;
  return done < kReplaysBeforeFailure || all.verdict.sharp_share < kCloseShare ||
         2 * all.verdict.wrong < wrong_after_first_round_;
}

Verdict ReplayedCall::judge(size_t output, Judged& all) {
  ReplayedOutput& replayed = outputs_[output];
  const TensorSpec& spec = got_[output].tensor.spec();
  Verdict verdict = check(Way{.outputs = {replayed.reference()}}, got_);
  ReplayedStanding standing = replayed.standing();
  verdict.sharp_share = standing.share;
  all.is_gross = all.is_gross || standing.is_gross;
  std::vector<int64_t>& suspects = all.suspects.emplace_back();
  if (verdict.first_wrong_tensor) {
    for (int64_t i = 0; i < spec.size(); ++i) {
      if (verdict.first_wrong_tensor->is_wrong[i]) suspects.push_back(i);
    }
  } else if (standing.group.share > 1) {
    verdict.add_finding(Symptom::biased, fmt::format("in {}, {}", spec.name, standing.group.text));
    WrongOutputs failing{spec, Marks(spec.size())};
    suspects = std::move(standing.group.members);
    for (const int64_t index : suspects) failing.is_wrong.add(index);
    verdict.where = failing.places();
  }
  Strength& strength = verdict.strength;
  if (replayed.replays() > 0 && !replayed.is_discrete() && !verdict.failed()) {
    strength.caught_above =
        std::min(kLuckOfTightestLimit * strength.caught_above, replayed.caught_by_slope(1));
    strength.caught_below =
        std::min(kLuckOfTightestLimit * strength.caught_below, replayed.caught_by_slope(-1));
  }
  if (verdict.is_weak() && got_.size() > 1)
    verdict.why_weak = fmt::format("in {}, {}", spec.name, verdict.weakness());
  return verdict;
}

ReplayedCall::Judged& ReplayedCall::judged() {
  if (judged_) return *judged_;
  Judged& all = judged_.emplace();
  // An error is sure to be caught only if it would be in whichever computed output has it.
  Strength least_sharp{.caught_above = 0, .caught_below = 0};
  for (size_t output = 0; output < outputs_.size(); ++output) {
    const Verdict verdict = judge(output, all);
    all.verdict.add(verdict);
    if (outputs_[output].is_discrete() || verdict.strength.nonzero == 0) continue;
    least_sharp.caught_above = std::max(least_sharp.caught_above, verdict.strength.caught_above);
    least_sharp.caught_below = std::max(least_sharp.caught_below, verdict.strength.caught_below);
  }
  Strength& strength = all.verdict.strength;
  strength.caught_above = std::max(strength.caught_above, least_sharp.caught_above);
  strength.caught_below = std::max(strength.caught_below, least_sharp.caught_below);
  return all;
}

const Verdict& ReplayedCall::verdict() { return judged().verdict; }

std::vector<int64_t> ReplayedCall::suspects(size_t output) { return judged().suspects.at(output); }

}  // namespace fpconform
