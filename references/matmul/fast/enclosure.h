#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "references/matmul/terms.h"

namespace fpconform {

// The very set of a sum that is known in float64, or nothing if that straddles a rounding boundary.
// `value_error` is a share of its weight.
std::optional<Expectation> expect_sum(const MatmulItem& item, const SumOfTerms& sum, const TermRange& range,
                                      double relative, bool is_exact, double value_error);

// Two float64 matrix products enclose each output's value and bound. It gives the very set
// that define_matmul_output gives, or nothing when the enclosure straddles a rounding boundary.
class MatmulEnclosure {
 public:
  explicit MatmulEnclosure(const MatmulTerms& terms);

  std::optional<Expectation> expect(int64_t i, int64_t j);

  bool is_finite(int64_t i, int64_t j) const;
  // What round_matmul_output gives, or nothing.
  std::optional<Rounded> rounded(int64_t i, int64_t j) const;

 private:
  struct Side {
    std::vector<double> values;  // element times scale, which is exact
    std::vector<double> weights;
    std::vector<int16_t> lowest_bits;
    std::vector<RowRange> rows;
  };

  static Side prepare(const MatmulOperand& operand, const SumBound& bound);
  SumOfTerms sum_of(int64_t i, int64_t j) const;

  const MatmulTerms& terms_;
  Side a_;
  Side b_;
  std::vector<double> values_;
  std::vector<double> weights_;
  RelativeErrors relative_errors_;
};

}  // namespace fpconform
