#pragma once

// Says what can be said of the wrong elements of one tensor without a list of known mistakes: where they lie,
// what they are like, and which fits account for them.

#include "diagnosis/measure/errors.h"

namespace fpconform {

// Returns, for each element of the tensor, whether it is outside its set.
std::vector<bool> wrong_elements(const Tensor& got, std::span<const Expectation> expected);

class ErrorAnalysis {
 public:
  // All arguments must outlive it. `scales` are those of the blocks of `got`, or null.
  ErrorAnalysis(const Problem& problem, const Tensor& got, std::span<const Expectation> expected,
                const Tensor* scales);

  // Returns the ranges, periods and tiles, smaller than the whole, in which a mistake may hold alone.
  std::vector<const Zone*> regular_zones() const;

  // Returns the fits that explain nearly all of the error, in the largest zone in which any does.
  const Explanations& fits();
  // Returns those fits of the whole tensor that tie with a known mistake. It costs little beside fits().
  Explanations fits_that_tie() const;
  // Returns true if some fit explains most of the error, so that its size alone is no explanation.
  bool has_structure() { return !fits().empty() || is_structured_; }

  // Puts the facts beside the causes, and the best partial fit if fits() has been called.
  Assessment assess(Explanations fitting) const;

 private:
  const Problem& problem_;
  const Tensor& got_;
  const Tensor* scales_;
  std::span<const Expectation> expected_;
  std::vector<bool> is_wrong_;
  std::vector<Zone> zones_;
  bool is_fitted_ = false;
  bool is_structured_ = false;
  Explanations named_;
  std::optional<Explanation> partial_;
};

}  // namespace fpconform
