#pragma once

// What can be said of wrong outputs without a list of known mistakes.

#include "diagnosis/measure/errors.h"
#include "framework/result.h"

namespace fpconform {

// The wrong tensor: a quantizer's scales if those are wrong, and else `out`.
class Measurement {
 public:
  static constexpr std::string_view kTooFew = "too few outputs are wrong to tell why";

  // `scales` are those of the blocks of `got`, if it has any.
  Measurement(const Problem& problem, const Tensor& got, std::span<const Expectation> expected,
              const Tensor* scales);

  // The smaller areas in which an explanation may hold alone.
  std::vector<const Area*> regular_areas() const;

  // Those that account for nearly all of the error, in the largest area in which any does.
  std::vector<Cause> causes();
  // True if some account explains most of the error, so that its size alone is no explanation.
  bool has_structure();

  bool is_zeros();

  // Adds where the errors lie and what they are like. An unknown cause also gets the best partial account, if
  // accounts have been fitted.
  void add_facts(Cause& cause) const;

 private:
  void fit_accounts();

  const Problem& problem_;
  const Tensor& got_;
  const Tensor* scales_;
  std::span<const Expectation> expected_;
  std::vector<bool> is_wrong_;
  std::vector<Area> areas_;
  bool is_fitted_ = false;
  bool is_structured_ = false;
  Accounts named_;
  std::optional<Account> best_;
};

}  // namespace fpconform
