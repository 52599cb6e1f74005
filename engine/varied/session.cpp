#include "engine/varied/session.h"

#include <fmt/format.h>

namespace fpconform::varied {
namespace {

// Failures keep this share of a budget for their diagnosis.
constexpr double kShareOfDiagnosis = 0.25;
// A failure takes many times the replays of a pass, and further ones of a kind seldom show another mistake.
constexpr int kMostFailuresOfKind = 8;

}  // namespace

double Session::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

bool Session::has_time_but(double kept_share) const {
  return budget_.count() == 0 || seconds() < static_cast<double>(budget_.count()) * (1 - kept_share);
}

bool Session::may_run() const {
  return bench_.loss().empty() && has_time_but(failures_.empty() ? 0 : kShareOfDiagnosis);
}

Attempt Session::first_attempt(const Case& test) {
  // The user may know that it would bring the process down.
  if (selection_.leaves_out(test)) return {test, {.status = Status::unsupported}};
  if (!bench_.loss().empty()) return {test, {.reason = bench_.loss()}};
  if (!attempts_.empty() && !may_run())
    return {test, {.reason = "the budget had no time for it", .was_left_out = true}};
  const bool is_named = std::ranges::count(selection_.named(), test.id(), &Case::id) != 0;
  if (!is_named && failures_.contains(test.kind) && failures_[test.kind] >= kMostFailuresOfKind)
    return {test, {.reason = fmt::format("{} cases of its kind had failed already", kMostFailuresOfKind)}};
  const double before = seconds();
  Attempt attempt = bench_.attempt(test, 0);
  attempt.result.seconds = seconds() - before;
  return attempt;
}

const Attempt& Session::attempt(const Case& test, const std::string& aim) {
  const std::string id = test.id();
  if (const auto known = by_id_.find(id); known != by_id_.end()) return *known->second;
  Attempt& attempt = attempts_.emplace_back(first_attempt(test));
  by_id_[id] = &attempt;
  attempt.result.id = id;
  attempt.result.hunts = aim.empty() ? std::string(aim_of(test.kind)) : aim;
  waivers_.apply(attempt.result);
  // A case that ran only for the plan's sake must not end others, since its failure is not reported.
  if (attempt.has_failed() && selection_.takes(test)) {
    ++failures_[test.kind];
  } else {
    attempt.fails_again = nullptr;
    attempt.explained = nullptr;
  }
  return attempt;
}

}  // namespace fpconform::varied
