#pragma once

// Works out, for a block of queries, all the sums over keys that attention's bound needs. head_bound.cpp
// makes each output's bound of them. docs/bounds.md derives it under "Attention", where p is a key's exact
// probability, v its value, o the exact output, and n the error of its logit.

#include <vector>

#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "references/attention/products.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {

// A raw sum is rounded so often on its way to an exponential: for three scales, log2(e), the mask, the
// maximum and a spare two.
inline constexpr int kArgumentRoundings = 8;

// A key of a query is visible unless it is masked, and live if its logit is not minus infinity either.
struct QuerySums {
  int64_t visible = 0;
  int64_t live = 0;
  int64_t likeliest_key = 0;
  bool has_nan = false;       // some visible logit is NaN
  bool may_overflow = false;  // some visible logit may overflow on its way
  // Some key's sum may overflow or be NaN without its mask. This is known only if all keys are summed.
  bool has_wild_key = false;
  double top = -kInfinity;  // the largest logit
  double total = 0;         // the softmax's divisor, sum(exp(logit - top))
  double least_total = 0;   // sum(p exp(-n)), the least share of the divisor that a kernel may find
  double excess = 0;        // sum(p (exp(n) - 1)), the most that it may find beyond all of it
  double lost = 0;          // the most that rounding can take from all the probabilities together
};

// Describes one query and one column of V, over the live keys.
struct ColumnSums {
  double mean;        // o
  double moved;       // sum(p (exp(n) - 1) |v - o|), from the errors that divisor and dividend share
  double furthest;    // max |v - o|, beyond which no weighted mean can move
  double largest;     // max |v|
  double magnitudes;  // sum |v|
  double rounded;     // what rounding the probabilities can cost, whether or not the divisor sees it
  double
      weight;  // that of the sum of p v, in the sense of SumBound, with the largest p that a kernel may have
};

class BlockSums {
 public:
  BlockSums(const HeadInputs& head, const Declaration& declaration);

  void sum(const QueryBlock& block);

  // Queries count from the first of the block.
  const QuerySums& of_query(int64_t i) const { return queries_[i]; }
  ColumnSums of_column(int64_t i, int64_t column) const;
  // Returns true if no kernel may round the key's probability to zero, and so none may skip it.
  bool must_count(const QueryBlock& block, int64_t i, int64_t key) const;

  const SumBound& value_bound() const { return value_bound_; }
  // Returns how often an online softmax may rescale its sums.
  double rescales() const;
  // Returns what a kernel multiplies its probabilities by before it rounds them.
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
  // Gathers the least value, the greatest value and the sum of magnitudes of each column, over some keys.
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
  std::vector<double> logit_errors_;  // SumBound::relative for each count of terms

  std::vector<QuerySums> queries_;
  // These have an entry for each pair of a query and a key.
  std::vector<int32_t> terms_;
  std::vector<int16_t> lowest_bits_;
  std::vector<double> logits_;
  std::vector<double> errors_;         // n
  std::vector<double> probabilities_;  // p
  std::vector<double> excesses_;       // p (exp(n) - 1)
  std::vector<double> roundings_;      // what rounding the kernel's p may lose
  std::vector<double> aligned_;        // the most that the rounded p can weigh in a matrix unit
  // These hold ColumnSums for each query and column.
  std::vector<double> means_;
  std::vector<double> moved_;
  std::vector<double> rounded_;
  std::vector<double> weights_;
  Extremes extremes_;
};

}  // namespace fpconform
