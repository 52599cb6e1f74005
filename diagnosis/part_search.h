#pragma once

// Each explanation judges the outputs again, so large outputs are explained from parts of them.

#include <optional>

#include "diagnosis/causes/causes.h"
#include "diagnosis/parts.h"

namespace fpconform {

inline constexpr std::string_view kSearchForCause = "the search for a cause";

// True if keeping and measuring every output's expectation leaves most of a budget for other work.
bool can_examine_whole(const Costs& costs);

// Makes a cause that was found in a part say so.
void say_where(const Part& part, Cause& cause);

// Two parts around the first wrong output. Either may be the whole.
class PartSearch {
 public:
  // `whole` and `budget` must outlive it.
  PartSearch(const Part& whole, const Verdict& verdict, const Declaration& declaration, Budget& budget);

  // The largest part that can be measured. It is null if no part is small enough.
  Failure* wide() { return wide_ ? &*wide_ : nullptr; }
  // The smallest part that fails by itself, on which many guesses can be tried. It is null if none does.
  Failure* narrow();
  // The smallest part, which may pass a sharp test that the whole fails. It is null if wide() is.
  Failure* smallest() { return narrow_ ? &*narrow_ : wide(); }
  const Part& part_of(const Failure& failure) const {
    return narrow_part_ && &failure.problem == &narrow_part_->problem ? *narrow_part_ : wide_part();
  }
  bool is_whole(const Failure& failure) const { return &failure.problem == &whole_.problem; }

  // Has cause() try none of the causes that go by size.
  void leave_out_sizes();
  // The cause with the measured facts. It is stated of no more outputs than it was tried on.
  Cause cause();
  // The same without trying any known mistake.
  Cause measures();

 private:
  const Part& wide_part() const { return wide_part_ ? *wide_part_ : whole_; }
  Cause stated_of(const Part& part, std::vector<Cause> causes, Failure& failure);
  void try_elsewhere(Cause& cause);

  const Part& whole_;
  int64_t wrong_in_whole_;
  Declaration declaration_;
  Budget& budget_;
  bool tries_sizes_ = true;
  std::optional<Part> wide_part_;
  std::optional<Part> narrow_part_;
  std::optional<Failure> wide_;
  std::optional<Failure> narrow_;
};

}  // namespace fpconform
