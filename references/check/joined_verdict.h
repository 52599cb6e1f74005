#pragma once

#include <memory>
#include <string>
#include <vector>

#include "references/subproblem.h"

namespace fpconform {

// Joins the verdicts on the subproblems of a problem, and restates them in the terms of the whole.
class JoinedVerdict {
 public:
  explicit JoinedVerdict(const Outputs& outputs)
      : outputs_(outputs), padding_(output(outputs, "out").tensor.size()) {}

  void add(const Subproblem& part, Verdict verdict);
  bool has_failed() const { return verdict_.failed(); }
  Verdict finish() &&;

 private:
  void mark(const Subproblem& part, const WrongOutputs& wrong);

  const Outputs& outputs_;
  int64_t padding_;  // It counts the elements of `out` that no subproblem has had so far.
  Verdict verdict_;
  std::shared_ptr<WrongOutputs> marks_;
  std::vector<std::string> failed_parts_;
};

}  // namespace fpconform
