#pragma once

// The sums over keys that the bound of a block of queries needs. docs/bounds.md derives them.

#include <vector>

#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "references/attention/products.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {

// On the way from a raw sum to an exponential: three scales, log2(e), the mask, the maximum and a spare two.
inline constexpr int kArgumentRoundings = 8;

// A key of a query is visible unless it is masked, and live if its logit is not minus infinity either.
struct QuerySums {
  int64_t visible = 0;
  int64_t live = 0;
  int64_t likeliest_key = 0;
  bool has_nan = false;       // among the visible logits
  bool may_overflow = false;  // the sum of one of those, in the accumulator
  // Some key's sum may overflow or be NaN without its mask. This is known only if all keys are summed.
  bool has_wild_key = false;
  double top = -kInfinity;
  double total = 0;        // of exp(logit - top)
  double least_total = 0;  // the least share of it that a kernel may find
  double excess = 0;       // how much more than all of it a kernel may find
  double lost = 0;         // by rounding the probabilities
};

// Of one query and one column of V, over the live keys.
struct ColumnSums {
  double mean;
  double moved;     // by wrong weights, which divisor and dividend share
  double furthest;  // that a weighted mean can move
  double largest;
  double magnitudes;
  double rounded;  // by rounding the probabilities, which the divisor may or may not see
  double weight;
};

class BlockSums {
 public:
  BlockSums(const HeadInputs& head, const Declaration& declaration);

  void sum(const QueryBlock& block);

  // Queries count from the first of the block.
  const QuerySums& of_query(int64_t i) const { return queries_[i]; }
  ColumnSums of_column(int64_t i, int64_t column) const;
  // No kernel may round its probability to zero, and so none may skip it.
  bool must_count(const QueryBlock& block, int64_t i, int64_t key) const;

  const SumBound& value_bound() const { return value_bound_; }
  double rescales() const;
  // What a kernel multiplies its probabilities by before it rounds them.
  double lift() const {
    return declaration_.attention->probabilities->bits() > 8 ? 1 : declaration_.attention->probability_scale;
  }
  // The range of f32 is covered by the reference's own error and by limits of 2^126.
  bool has_narrow_range() const { return declaration_.accumulator->format == &kF16; }
  bool rounds_logits() const { return declaration_.attention->logits != &kF32; }
  double largest_sum() const { return has_narrow_range() ? logit_bound_.largest() : kInfinity; }
  // Each term, and each step that adds one, may lose up to the accumulator's least value.
  double underflow_of_term() const {
    return has_narrow_range() ? 2 * power_of_two(logit_bound_.underflow_bit()) : 0;
  }

 private:
  // Of each column, over some keys.
  struct Extremes {
    void reset(int64_t count);
    void add(int64_t at, const double* lows, const double* highs, const double* sizes, int64_t columns);

    std::vector<double> least;
    std::vector<double> most;
    std::vector<double> magnitudes;
  };

  void find_logits(const QueryBlock& block);
  void add_logit_roundings(const QueryBlock& block, const std::vector<double>& sums,
                           const std::vector<double>& masks);
  void weigh(const QueryBlock& block);
  void sum_distances(const QueryBlock& block);
  void find_extremes(const QueryBlock& block);

  const HeadInputs& head_;
  const Declaration& declaration_;
  SumBound logit_bound_;
  SumBound value_bound_;
  std::vector<double> logit_errors_;  // relative, by the count of terms

  std::vector<QuerySums> queries_;
  // Of each pair.
  std::vector<int32_t> terms_;
  std::vector<int16_t> lowest_bits_;
  std::vector<double> logits_;
  std::vector<double> errors_;         // a kernel's weight for the key may be off by the factor exp(error)
  std::vector<double> probabilities_;  // of all keys' together, 1
  std::vector<double> excesses_;       // how much larger than that the kernel's may be
  std::vector<double> roundings_;      // what rounding it may lose
  std::vector<double> aligned_;        // how much it weighs in a matrix unit
  // Of each query and column.
  std::vector<double> means_;
  std::vector<double> moved_;
  std::vector<double> rounded_;
  std::vector<double> weights_;
  Extremes extremes_;
};

}  // namespace fpconform
