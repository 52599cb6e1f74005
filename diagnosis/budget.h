#pragma once

// The work that may go into explaining one failure. Work is estimated from shapes and counted, never timed,
// so a report is the same on every machine. It is counted in nanoseconds of one core, roughly.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "operations/operation.h"

namespace fpconform {

// The kernel's own work is not known, so a launch and its verdict count as a millisecond beside their sizes.
inline constexpr double kWorkOfLaunch = 1e6;

// The work of each thing that diagnosis does with one problem.
struct Costs {
  double refuting = 0;    // A verdict ends at one of its first outputs.
  double proof = 0;       // A verdict holds every output to its proven bound.
  double slow_proof = 0;  // It does so output by output, as when some are ignored or the bounds are wide.
  double sharp = 0;       // The sharp tests fail. They pass in half of this.
  double examining = 0;   // Each output's expectation is kept, and the errors are measured.
  double searching =
      0;  // The sharp tests seek their suspects without the proof's help, as in a hasty verdict.

  double of_pass() const { return proof + (sharp / 2); }
};

Costs costs_of(const Problem& problem, const Declaration& declaration);

class Budget {
 public:
  // A failure gets a fixed amount, and twice the work of a pass.
  explicit Budget(const Costs& of_failed_problem);

  // While a share lives, only a fraction of what is left can be spent. `task` names what a report says was
  // cut short.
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
  // Counts work that is done whatever is left.
  void charge(double work) { spent_ += work; }

  double left() const { return total_ - reserve_ - spent_; }
  double unspent() const { return total_ - spent_; }  // It includes what the shares hold back.
  double spent() const { return spent_; }
  double total() const { return total_; }
  bool is_closed() const { return is_closed_; }

  // Returns the verdict, unless the budget refuses it. One that runs to the end may overdraw the budget.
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
