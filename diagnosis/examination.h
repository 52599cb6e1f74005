#pragma once

// Each mistake that is tried judges the outputs again, so large outputs are examined in two slices around the
// first wrong one: a narrow slice on which many guesses are affordable, and a wide one that confirms them.
// For small outputs, both are the whole.

#include "diagnosis/causes/search.h"

namespace fpconform {

class Examination {
 public:
  // All arguments must outlive it. It does no work until it is asked for a slice or a cause.
  Examination(const Slice& failed, const Verdict& failing, const Declaration& declared, Budget& shared)
      : whole(failed), verdict(failing), declaration(declared), budget(shared) {}

  // Returns the largest slice that the budget can measure, or null if none is small enough.
  Failure* wide();
  // Returns the smallest slice, which may pass a sharp test that the whole fails. It is null if wide() is.
  Failure* narrow() { return wide() != nullptr && narrow_ ? &*narrow_ : wide(); }
  // Returns the smaller of the two that fails by itself, or null if neither does.
  Failure* narrowest_failing();

  // Returns the causes that fit, among the known mistakes and the fits.
  Explanations causes(const Search& search);
  // Returns the fits alone, which cost far less.
  Explanations fits();
  // Adds the measured facts to what the last of those two calls returned, and says in which slice it holds.
  Assessment assess(Explanations fitting, const Search& search);

  const Slice& whole;
  const Verdict& verdict;
  const Declaration& declaration;
  Budget& budget;

 private:
  std::optional<Slice> narrow_slice(const Slice& outer, const OutputPlace& focus) const;
  Explanations causes_in_wide(Failure& failure, const Explanations& nearby, const Search& search);
  std::vector<std::string> try_elsewhere(const Search& search) const;

  bool is_cut_ = false;
  std::optional<Slice> wide_slice_;
  std::optional<Slice> narrow_slice_;
  std::optional<Failure> wide_;
  std::optional<Failure> narrow_;
  Failure* explained_ = nullptr;  // The last causes hold in this slice.
};

}  // namespace fpconform
