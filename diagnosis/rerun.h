#pragma once

// Launches the kernel of one failed case again, for the causes that only an experiment can show.

#include "diagnosis/budget.h"
#include "diagnosis/causes/explanation.h"
#include "diagnosis/slice.h"
#include "engine/run/diagnostics.h"
#include "engine/run/trial.h"

namespace fpconform {

class Rerun {
 public:
  // All arguments must outlive it.
  Rerun(const Subject& kernel, const Case& failed, const Result& result)
      : subject(kernel), test(failed), result_(result) {}

  // Makes the problem that failed. Of a large case it keeps only the tile with the first wrong output.
  Slice problem();
  // Two launches, with different fillers around the tensors, are the fewest that show a read of those.
  Trial launch(const Problem& problem, int launches = 2) const;

  // Returns the evident cause, or `strides` if that is what lies behind it.
  CauseId confirmed(CauseId evident, const std::function<Problem()>& problem) const;
  // Returns the cause that the trial and further launches show, whatever the values of the outputs are.
  std::optional<CauseId> cause_by_experiment(const Problem& problem, const Trial& trial) const;

  // Returns true if no output is grossly wrong once the largest value of each float input is near 1.
  bool is_about_right_near_one(Problem problem) const;

  // The budget depends on the size of the problem, so the first call may have to make that.
  Budget& budget();
  void report_budget(Verdict& verdict) const;

  const Subject& subject;
  const Case& test;

 private:
  bool is_right_without_padding(Problem problem) const;
  bool depends_on_earlier_call(const Problem& problem) const;

  const Result& result_;
  std::optional<Budget> budget_;
};

}  // namespace fpconform
