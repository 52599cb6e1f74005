#pragma once

// Matmuls whose output is the exact sum of integers.

#include "references/check/reference.h"

namespace fpconform {

// An integer operand less its zero points. Rows count on through the batch.
class CenteredOperand {
 public:
  CenteredOperand(const Problem& problem, const std::string& name);

  // No element is larger.
  double reach() const { return reach_; }
  // For float or double.
  template <class Number>
  void decode(int64_t row, int64_t first, int64_t count, Number* values) const;

 private:
  const Tensor& data_;
  const Tensor* zeros_;
  Block block_;
  double reach_;
};

// The problem must outlive the result.
OutputReference integer_sums(const Problem& problem);
void compute_integer_sums(const Problem& problem, Tensor& out);

}  // namespace fpconform
