#pragma once

// The work that may go into explaining one failure. Work is estimated from shapes and counted, never timed,
// so a report is the same on every machine. One unit is about a nanosecond of one core.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "operations/operation.h"

namespace fpconform {

// The work of the things that diagnosis does with one problem.
struct Costs {
  double refuting = 0;    // a verdict that ends at one of its first outputs
  double proof = 0;       // one that holds every output to its proven bound
  double slow_proof = 0;  // the same output by output, as when only some count, or the bounds are wide
  double sharp = 0;       // the sharp tests after that, if they fail; they pass in half of it
  double examining = 0;   // a verdict that keeps each output's expectation, and the measuring of the errors

  double of_pass() const { return proof + (sharp / 2); }
};

Costs costs_of(const Problem& problem, const Declaration& declaration);

class Budget {
 public:
  // That of one failure: a fixed amount, and a few times the work of a pass.
  explicit Budget(const Costs& of_failed_problem);

  // While it lives, only a part of what is left can be spent. `task` names what a report says was cut short.
  class Share {
   public:
    Share(Budget& budget, double fraction, std::string_view task = "");
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

   private:
    Budget& budget_;
    double outer_reserve_;
    bool was_closed_;
    std::string_view outer_task_;
  };

  // Takes the work if that much is left. After one refusal it refuses all until the innermost share ends, so
  // that a cheap and unlikely guess does not take the turn of a likely one.
  bool spend(double work);
  // For work that is done whatever is left.
  void charge(double work) { spent_ += work; }

  double left() const { return total_ - reserve_ - spent_; }
  double spent() const { return spent_; }
  double total() const { return total_; }
  bool is_closed() const { return is_closed_; }

  // The verdict, unless the budget refuses it. One that runs to the end may overdraw the budget.
  std::optional<Verdict> verdict_on(const Problem& problem, const Outputs& outputs,
                                    const Declaration& declaration, const CheckOptions& options,
                                    const Costs& costs);

  // Adds a note if any task was cut short.
  void report(Verdict& verdict) const;

 private:
  double total_;
  double spent_ = 0;
  double reserve_ = 0;
  bool is_closed_ = false;
  std::string_view task_;
  std::vector<std::string> cut_short_;
};

}  // namespace fpconform
