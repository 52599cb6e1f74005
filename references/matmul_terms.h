#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"
#include "references/output_check.h"
#include "references/rounding.h"
#include "references/sum_bound.h"

namespace fpconform {

// One operand of one batch item, decoded, with a scale beside each element.
class MatmulOperand {
 public:
  // `name` is "a" or "b".
  MatmulOperand(const Problem& problem, const std::string& name, int64_t item);

  int64_t rows() const { return rows_; }
  int64_t depth() const { return depth_; }
  const Format& format() const { return data_.format(); }
  int64_t scale_changes() const { return scale_ == nullptr ? 0 : scale_->spec().columns() - 1; }
  std::span<const double> elements(int64_t row) const { return slice(elements_, row); }
  std::span<const double> scales(int64_t row) const { return slice(scales_, row); }
  void describe(int64_t row, int64_t k, std::vector<Element>& description) const;

 private:
  std::span<const double> slice(const std::vector<double>& values, int64_t row) const {
    return std::span(values).subspan(static_cast<size_t>(row * depth_), static_cast<size_t>(depth_));
  }

  const Tensor& data_;
  const Tensor* scale_;
  Block block_;
  int64_t rows_;
  int64_t depth_;
  int64_t first_row_;
  std::vector<double> elements_;
  std::vector<double> scales_;
};

// Whether one output's intermediates stay in range, in whatever order its factors are multiplied.
struct RangeSurvey {
  double nonfinite = 0;  // the sum of the terms that are NaN or infinite; 0 if there is none
  bool infinite_scale = false;
  double peak = 0;       // no intermediate is larger, rounding errors aside
  double underflow = 0;  // the error that underflow can cause, likewise
};

// One batch item of a matmul, seen as a sum of terms for each output:
//   out = sum_k (a * scale_a * b * scale_b * alpha * scale_out) + c * scale_out + bias * scale_out
// It holds what the definition and the fast path share.
class MatmulTerms {
 public:
  MatmulTerms(const Problem& problem, int64_t item, const Declaration& declaration);

  const MatmulOperand& a() const { return a_; }
  const MatmulOperand& b() const { return b_; }
  const SumBound& bound() const { return bound_; }
  const Encoding& encoding() const { return encoding_; }
  double alpha() const { return alpha_; }
  double scale_out() const { return scale_out_; }
  int64_t index(int64_t i, int64_t j) const { return (((item_ * a_.rows()) + i) * b_.rows()) + j; }

  // c and bias, or 0 for one that is absent.
  std::array<double, 2> addends(int64_t i, int64_t j) const {
    return {c_ == nullptr ? 0 : c_->value(index(i, j)), bias_ == nullptr ? 0 : bias_->value(j)};
  }

  // True if rows i and j alone show that no chain loses a bit, given that terms are multiples of 2^lowest.
  bool chains_are_exact(int64_t i, int64_t j, int lowest) const;
  RangeSurvey survey(int64_t i, int64_t j) const;

  // The expectation for an output with a term that is not finite.
  Expectation expect_nonfinite(const RangeSurvey& range) const;
  // The set for a finite sum: the rounded interval, and what an overflowing intermediate can leave.
  Acceptance accept_sum(Rounded low, Rounded high, const RangeSurvey& range, double relative_error) const;

  // The factors of the largest term, and the other inputs of this output.
  std::vector<Element> describe(int64_t i, int64_t j) const;

 private:
  // The largest weight in one row.
  struct Heaviest {
    double scaled = 0;
    double in_grains = 0;  // without scales, in units of the row's lowest bit
  };

  static std::vector<Heaviest> heaviest_of_rows(const MatmulOperand& operand, double floor);
  int64_t overflow_ends() const;

  const Problem& problem_;
  const Declaration& declaration_;
  int64_t item_;
  MatmulOperand a_;
  MatmulOperand b_;
  const Tensor* c_;
  const Tensor* bias_;
  double alpha_;
  double scale_out_;
  Encoding encoding_;
  SumBound bound_;
  std::vector<Heaviest> heaviest_a_;
  std::vector<Heaviest> heaviest_b_;
};

}  // namespace fpconform
