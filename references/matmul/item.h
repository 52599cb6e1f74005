#pragma once

// One batch item of a matmul, with nothing decoded yet. Each output is a sum of terms:
//   out = sum_k (a * scale_a * b * scale_b * alpha * scale_out) + c * scale_out + bias * scale_out

#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"
#include "references/numerics/rounding.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {

using Rows = std::vector<int64_t>;
Rows rows_between(int64_t first, int64_t end);

struct StoredRow {
  const Tensor* data;
  const Tensor* scales;  // null without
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
  // Some elements of a row, and the scale of each.
  void decode(int64_t index, int64_t first, int64_t count, float* elements, float* scales) const;
  // Of a row's elements, and of its scales.
  std::array<std::span<const std::byte>, 2> bytes_of(int64_t index) const;
  void describe(int64_t index, int64_t k, std::vector<Element>& description) const;

 private:
  const Tensor* data_;
  const Tensor* scales_;
  std::array<const Tensor*, 2> shifts_;  // zero points and offsets, which only examples show
  Block block_;
  int64_t first_row_;
};

// Stands for the lowest bit of zero. Real ones lie within ±300, so any sum with it exceeds kNonzeroLimit.
inline constexpr int16_t kNoBit = 8000;
inline constexpr int16_t kNonzeroLimit = 4000;

// How far one row of an operand reaches.
struct RowRange {
  bool finite = true;
  double peak = 1;  // no product of an element, its scale or both is larger
  int lowest = 0;   // and none has a bit below 2^lowest

  void add(double element, double scale) {
    finite = finite && std::isfinite(element * scale);
    if (!finite) return;
    peak = std::max(peak, std::max(1.0, std::fabs(element)) * std::max(1.0, std::fabs(scale)));
    if (element * scale != 0)
      lowest = std::min(lowest, std::min(lowest_bit(element), 0) + std::min(lowest_bit(scale), 0));
  }
};

// In float64.
struct SumOfTerms {
  double value;
  double weight;
  int64_t nonzero;
  int lowest;  // every term is a multiple of 2^lowest
};

// Whether one output's intermediates stay in range, in whatever order its factors are multiplied.
struct TermRange {
  double nonfinite = 0;  // the sum of the terms that are NaN or infinite; 0 if there is none
  bool infinite_scale = false;
  bool loses_ratio = false;  // of two scales, by which the running sum is rescaled
  double peak = 0;           // no intermediate is larger, rounding errors aside
  double underflow = 0;      // the error that underflow can cause, likewise
};

// c and bias, or 0 for one that is absent.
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

  // The K positions over which neither scale changes.
  int64_t scale_group() const;
  // What the sum is rounded to before the bias is added, or null.
  const Format* format_before_bias() const;
  // The same before the scales are applied.
  const Format* format_before_scales() const;

  // Added to a sum's weight, it makes a relative bound cover underflow in a declared 16-bit rounding.
  double subnormal_weight() const { return subnormal_weight_; }
  double narrow_underflow() const { return narrow_underflow_; }
  double narrow_largest() const { return narrow_largest_; }
  bool may_overflow_when_narrowed(double weight, double relative_error) const {
    return weight * (1 + relative_error) > narrow_largest_;
  }
  // True if the running sum is rescaled, and some ratio of scales may leave the range of f32.
  bool may_lose_ratios() const { return may_lose_ratios_; }

  int64_t output_index(int64_t row, int64_t column) const { return ((first_row_ + row) * columns_) + column; }
  bool has_addends() const { return c_ != nullptr || bias_ != nullptr; }
  // Of neighbouring outputs.
  void decode_addends(int64_t row, int64_t column, int64_t count, float* c, float* bias) const;
  Addends addends_at(int64_t row, int64_t column) const {
    return {c_ == nullptr ? 0 : c_->value(output_index(row, column)),
            bias_ == nullptr ? 0 : bias_->value(column)};
  }

  // From the sum of the scaled products to that of all terms.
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

  // Each such sum is within (K + 16) roundings of the true one, in any order and with or without FMA.
  double float64_error_of(double weight) const { return static_cast<double>(depth_ + 16) * 0x1p-52 * weight; }

  // True if two whole rows show that no intermediate leaves the accumulator's range. That spares nearly every
  // output the survey of its terms.
  bool clearly_in_range(const RowRange& a, const RowRange& b, const Addends& addends,
                        double relative_error) const;

  // The expectation for an output with a term that is not finite.
  Expectation expect_nonfinite(const TermRange& range) const;
  // The expectation for a finite sum: the rounded interval, and what an overflowing intermediate can leave.
  Expectation expect_between(Rounded low, Rounded high, const SumOfTerms& sum, double error,
                             const TermRange& range, double relative_error) const;
  // The same where the bound is useless. Only the sharp tests can then tell a wrong value.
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

// The least and the largest magnitude of some scales.
struct ScaleSpan {
  double least = kInfinity;
  double most = 0;

  void add(double scale) {
    least = std::isnan(scale) ? 0 : std::min(least, std::fabs(scale));
    most = std::max(most, std::fabs(scale));
  }
  // True if their ratios, and a sum of FP8 products times one, stay far inside the range of f32.
  bool has_safe_ratios() const { return least >= 0x1p-100 && most <= 0x1p100 && most <= 0x1p60 * least; }
};

}  // namespace fpconform
