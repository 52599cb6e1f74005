#pragma once

// The outputs of one slice beside what was expected of them, with the means to try a known mistake on them.

#include <functional>
#include <map>

#include "diagnosis/budget.h"
#include "diagnosis/measure/measure.h"
#include "diagnosis/slice.h"

namespace fpconform {

class Failure {
 public:
  // The slice and the budget must outlive it. A caller that has the slice's verdict passes it as `known`.
  Failure(const Slice& failed, Declaration declared, Budget& shared, const Verdict* known = nullptr);
  Failure(const Failure&) = delete;
  Failure& operator=(const Failure&) = delete;
  ~Failure() = default;

  // Returns true if the outputs are right for another problem, whose verdict pins at least half as many.
  bool is_right_for(const Problem& other) const { return is_right_for(other, outputs); }
  bool is_right_for(const Problem& other, const Outputs& relabelled) const;
  // Returns true if the outputs are right under a looser declaration that would still refuse zeros.
  bool is_right_under(const Declaration& other) const;
  // Returns true if `out` is what `rounding` makes of the exact values.
  bool is_rounded_by(const std::function<Code(double exact)>& rounding) const;
  // Returns true if `holds` is true of the index of every wrong element of `out`.
  bool each_wrong(const std::function<bool(int64_t index)>& holds) const;
  // Returns true if every output that counts is NaN, and NaNs are no evidence.
  bool fits_any_nan() const;

  const Signature& signature() const { return find_operation(problem.op).signature; }
  bool is_wrong(int64_t index) const { return is_wrong_[index]; }
  // Returns the analysis of a quantizer's scales if those are wrong, and otherwise that of `out`.
  ErrorAnalysis& analysis();

  const Slice& slice;
  const Problem& problem;
  const Outputs& outputs;
  const Tensor& out;
  const Declaration declaration;
  Budget& budget;
  const Costs costs;
  const Verdict verdict;
  const std::vector<Expectation> expected;  // It has an entry for each element of `out`.
  // A mistake is tried with these options. It is held to the sharp tests only if the outputs failed by those.
  CheckOptions options;
  bool only_out_is_wrong = false;
  bool nans_are_evidence = false;  // See Search.

 private:
  std::vector<bool> is_wrong_;
  // Every mistake asks this, so it is kept for each zone of ignored outputs.
  mutable std::map<const std::vector<bool>*, bool> is_all_nan_;
  std::vector<Expectation> expected_scales_;
  std::optional<ErrorAnalysis> analysis_;
};

// Returns the subproblem with the most wrong outputs, if the operation has subproblems.
std::optional<Slice> worst_subproblem(const Failure& failure);

}  // namespace fpconform
