#pragma once

// Runs each case of a check once, while there is time and a reason to.

#include <chrono>
#include <deque>
#include <map>

#include "engine/gate/waivers.h"
#include "engine/varied/bench.h"

namespace fpconform::varied {

class Session {
 public:
  // A budget of 0 is none.
  Session(Bench& bench, const Selection& selection, const WaiverBook& waivers, std::chrono::seconds budget)
      : bench_(bench), selection_(selection), waivers_(waivers), budget_(budget) {}

  Bench& bench() const { return bench_; }
  const Selection& selection() const { return selection_; }
  double seconds() const;
  bool has_time() const { return has_time_but(0); }
  // Returns false once further cases would only be listed as skipped.
  bool may_run() const;

  // The attempt stays where it is. `aim` says what the case is for, if that is not the usual of its kind.
  const Attempt& attempt(const Case& test, const std::string& aim = "");
  // They are in the order in which they ran.
  std::deque<Attempt>& attempts() { return attempts_; }

 private:
  bool has_time_but(double kept_share) const;
  Attempt first_attempt(const Case& test);

  Bench& bench_;
  const Selection& selection_;
  const WaiverBook& waivers_;
  std::chrono::seconds budget_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::deque<Attempt> attempts_;
  std::map<std::string, const Attempt*> by_id_;
  std::map<Kind, int> failures_;
};

}  // namespace fpconform::varied
