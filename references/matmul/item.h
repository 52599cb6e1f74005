#pragma once

// MatmulItem is one batch item of a matmul under a declaration, with nothing decoded yet. It holds the rules
// that the definition and the fast paths share: the bound, the range of intermediates, and the step from an
// interval to its acceptance set. Each output is a sum of terms:
//   out = sum_k (a * scale_a * b * scale_b * alpha * scale_out) + c * scale_out + bias * scale_out
// The epilogue is what follows the sum of the scaled products: alpha, the addends c and bias, and scale_out.

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"
#include "references/check/region.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {

// Says where one row of an operand lies in its tensors.
struct StoredRow {
  const Tensor* data;
  const Tensor* scales;  // null if the operand has none
  int64_t first;
  int64_t first_scale;
  int64_t group_size;  // the elements that share a scale

  Code code(int64_t k) const { return data->code(first + k); }
  double scale(int64_t group) const { return scales == nullptr ? 1 : scales->value(first_scale + group); }
  double scaled(int64_t k) const { return data->value(first + k) * scale(k / group_size); }
};

class StoredOperand {
 public:
  // `name` is "a" or "b".
  StoredOperand(const Problem& problem, const std::string& name, int64_t item);

  const Format& format() const { return data_->format(); }
  int64_t rows() const { return data_->spec().rows(); }
  int64_t depth() const { return data_->spec().columns(); }
  int64_t group_size() const { return std::min(block_.columns, depth()); }
  int64_t groups() const { return ceil_div(depth(), block_.columns); }

  StoredRow row(int64_t index) const;
  // Writes some elements of a row, and the scale of each.
  void decode(int64_t index, int64_t first, int64_t count, float* elements, float* scales) const;
  // Returns the bytes of a row's elements, and those of its scales.
  std::array<std::span<const std::byte>, 2> bytes_of(int64_t index) const;
  void describe(int64_t index, int64_t k, std::vector<Element>& description) const;

 private:
  const Tensor* data_;
  const Tensor* scales_;
  std::array<const Tensor*, 2> shifts_;  // zero points and offsets, which only examples show
  Block block_;
  int64_t first_row_;
};

// Bounds the finite factors of one row. Any of an element and its scale may be multiplied in first.
struct RowRange {
  double peak = 1;  // no element, scale or product of the two is larger
  int lowest = 0;   // and none has a bit below 2^lowest

  void widen(const RowRange& other) {
    peak = std::max(peak, other.peak);
    lowest = std::min(lowest, other.lowest);
  }
};

// Holds what the bound needs to know of a sum, in float64.
struct SumOfTerms {
  double value;
  double weight;  // the sum of the terms' magnitudes, with each subnormal element raised as weight_of does
  int64_t nonzero;
  int lowest;  // every term is a multiple of 2^lowest
};

// Says how far one output's intermediates reach, in whatever order its factors are multiplied. The default
// stands for an output that stays in range. The last two leave rounding errors aside.
struct TermRange {
  double nonfinite = 0;  // the sum of the terms that are NaN or infinite; 0 if there is none
  bool infinite_scale = false;
  bool loses_ratio = false;  // the running sum is rescaled by a ratio of scales that may leave f32's range
  double peak = 0;           // no intermediate is larger
  double underflow = 0;      // the error that underflow can cause
};

// Holds c and the bias, with 0 for one that is absent.
using Addends = std::array<double, 2>;

class MatmulItem {
 public:
  MatmulItem(const Problem& problem, int64_t item, const Declaration& declaration);

  const Problem& problem() const { return *problem_; }
  const Declaration& declaration() const { return *declaration_; }
  const StoredOperand& stored_a() const { return a_; }
  const StoredOperand& stored_b() const { return b_; }
  int64_t depth() const { return depth_; }
  const SumBound& bound() const { return bound_; }
  const Encoding& encoding() const { return encoding_; }
  double alpha() const { return alpha_; }
  double scale_out() const { return scale_out_; }

  // Returns the count of K positions over which neither scale changes.
  int64_t scale_group() const;
  // These return the format to which the sum is rounded before that step, or null if it is not rounded.
  const Format* format_before_bias() const;
  const Format* format_before_scales() const;

  // These describe the declared 16-bit roundings. Adding the first to a sum's weight makes a relative bound
  // cover their underflow, the second is that underflow itself, and a sum above the third may overflow in
  // them.
  double subnormal_weight() const { return subnormal_weight_; }
  double narrow_underflow() const { return narrow_underflow_; }
  double narrow_largest() const { return narrow_largest_; }
  bool may_overflow_when_narrowed(double weight, double relative_error) const {
    return weight * (1 + relative_error) > narrow_largest_;
  }
  // Returns true if the running sum is rescaled, and some ratio of scales may leave the range of f32.
  bool may_lose_ratios() const { return may_lose_ratios_; }

  int64_t output_index(int64_t row, int64_t column) const { return ((first_row_ + row) * columns_) + column; }
  bool has_addends() const { return c_ != nullptr || bias_ != nullptr; }
  // Writes the addends of neighbouring outputs of one row.
  void decode_addends(int64_t row, int64_t column, int64_t count, float* c, float* bias) const;
  Addends addends_at(int64_t row, int64_t column) const {
    return {c_ == nullptr ? 0 : c_->value(output_index(row, column)),
            bias_ == nullptr ? 0 : bias_->value(column)};
  }

  // A sum of finite terms cannot overflow float64.
  bool has_finite_terms(const SumOfTerms& products, const Addends& addends) const {
    return std::isfinite(products.value + alpha_ + scale_out_ + addends[0] + addends[1]);
  }
  // Turns the sum of the scaled products into that of all terms.
  SumOfTerms with_epilogue(const SumOfTerms& products, const Addends& addends) const {
    const double factor = alpha_ * scale_out_;
    SumOfTerms sum{0, 0, 0, kNoBit};
    if (factor != 0 && products.nonzero != 0) {
      sum = {products.value * factor, products.weight * std::fabs(factor), products.nonzero,
             products.lowest + lowest_bit(factor)};
    }
    for (const double addend : addends) {
      const double term = addend * scale_out_;
      if (term == 0) continue;
      sum = {sum.value + term, sum.weight + std::fabs(term), sum.nonzero + 1,
             std::min(sum.lowest, lowest_bit(term))};
    }
    if (sum.nonzero != 0) sum.weight += subnormal_weight_;
    return sum;
  }

  // Bounds the error of such a sum in any order, with or without FMA. It has at most K roundings, and 16 more
  // cover the epilogue and an interval's ends.
  double float64_error_of(double weight) const { return static_cast<double>(depth_ + 16) * 0x1p-52 * weight; }

  // Returns true if two whole rows show that no intermediate leaves the accumulator's range. That spares
  // nearly every output MatmulTerms::range_of, which goes term by term.
  bool clearly_in_range(const RowRange& a, const RowRange& b, const Addends& addends,
                        double relative_error) const;

  bool stays_in_range(const TermRange& range, double relative_error) const {
    return range.underflow == 0 && range.peak * (1 + relative_error) <= bound_.largest();
  }

  // Returns the expectation for an output with a term that is not finite.
  Expectation expect_nonfinite(const TermRange& range) const;
  // Returns that for a finite sum: the rounded interval, and what an overflowing intermediate can leave.
  Expectation expect_between(Rounded low, Rounded high, const SumOfTerms& sum, double error,
                             const TermRange& range, double relative_error) const;
  // Returns that for a sum whose bound is useless. Only the sharp tests can then tell a wrong value.
  Expectation expect_unbounded(double exact) const;

 private:
  Detours detours() const;
  void cover_range_of(const Format& products);

  const Problem* problem_;
  const Declaration* declaration_;
  StoredOperand a_;
  StoredOperand b_;
  int64_t first_row_;
  int64_t columns_;
  int64_t depth_;
  const Tensor* c_;
  const Tensor* bias_;
  double alpha_;
  double scale_out_;
  Encoding encoding_;
  SumBound bound_;
  double subnormal_weight_ = 0;
  double narrow_underflow_ = 0;
  double narrow_largest_ = kInfinity;
  bool may_lose_ratios_ = false;
};

// Gathers the least and the largest magnitude of some scales.
struct ScaleSpan {
  double least = kInfinity;
  double most = 0;

  void add(double scale) {
    least = std::isnan(scale) ? 0 : std::min(least, std::fabs(scale));
    most = std::max(most, std::fabs(scale));
  }
  // Returns true if their ratios, and a sum of FP8 products times one, stay far inside the range of f32.
  bool has_safe_ratios() const { return least >= 0x1p-100 && most <= 0x1p100 && most <= 0x1p60 * least; }
};

}  // namespace fpconform
