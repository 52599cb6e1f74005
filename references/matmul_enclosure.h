#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "references/matmul_terms.h"

namespace fpconform {

// The fast path: two float64 matrix products enclose each output's value and bound. It gives the very set
// that define_matmul_output gives, or nothing when the enclosure straddles a rounding boundary.
class MatmulEnclosure {
 public:
  explicit MatmulEnclosure(const MatmulTerms& terms);

  std::optional<Expectation> expect(int64_t i, int64_t j);

  bool is_finite(int64_t i, int64_t j) const;
  // What round_matmul_output gives, or nothing.
  std::optional<Rounded> rounded(int64_t i, int64_t j) const;

 private:
  // What is known of one row of an operand.
  struct Row {
    bool finite = true;
    double peak = 1;  // no product of an element, its scale or both is larger
    int lowest = 0;   // and none has a bit below 2^lowest
  };
  struct Side {
    std::vector<double> values;  // element times scale, which is exact
    std::vector<double> weights;
    std::vector<int16_t> lowest_bits;
    std::vector<Row> rows;
  };
  struct Sum {
    double value;
    double weight;
    int64_t nonzero;
    int lowest;
  };

  static Side prepare(const MatmulOperand& operand, const SumBound& bound);
  Sum sum_of(int64_t i, int64_t j) const;
  bool clearly_in_range(int64_t i, int64_t j, double relative_error) const;
  double relative_error(int64_t nonzero);
  double doubt_of(double weight) const;

  const MatmulTerms& terms_;
  Side a_;
  Side b_;
  std::vector<double> values_;
  std::vector<double> weights_;
  std::vector<double> relative_errors_;  // by the count of non-zero terms; 0 until it is needed
};

}  // namespace fpconform
