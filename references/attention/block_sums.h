#pragma once

// Works out, for a block of queries, all the sums over keys that attention's bound needs. head_bound.cpp
// makes each output's bound of them. docs/bounds.md derives it under "Attention", where p is a key's exact
// probability, v its value, o the exact output, and n the error of its logit.

#include <map>
#include <vector>

#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "references/attention/softmax.h"
#include "references/numerics/sum_bound.h"

namespace fpconform {

// A raw sum is rounded so often on its way to an exponential: for three scales, log2(e), the mask, the
// maximum and a spare two.
inline constexpr int kArgumentRoundings = 8;

struct QuerySums : QuerySoftmax {
  bool may_overflow = false;  // some visible logit may overflow on its way
  // Some key's sum may overflow or be NaN without its mask. This is known only if all keys are summed.
  bool has_wild_key = false;
  double least_total = 0;  // sum(p exp(-n)), the least share of the divisor that a kernel may find
  double excess = 0;       // sum(p (exp(n) - 1)), the most that it may find beyond all of it
  double lost = 0;         // the most that rounding can take from all the probabilities together
};

// The sums of one output that make its error. The bound grows with each of them.
struct ErrorSums {
  double moved;    // sum(p (exp(n) - 1) |v - o|), from the errors that divisor and dividend share
  double rounded;  // what rounding the probabilities can cost, whether or not the divisor sees it
  // The weight of the sum of p v, in the sense of SumBound, with the largest p that a kernel may have.
  double weight;
};

// Describes one query and one column of V, over the live keys.
struct ColumnValues {
  double mean;        // o
  double furthest;    // max |v - o|, beyond which no weighted mean can move
  double largest;     // max |v|
  double magnitudes;  // sum |v|
};

// What is known of one query's outputs without a further sum. It is a view, which suits vectorized loops.
struct RowSums {
  ColumnValues values(int64_t column) const {
    const double mean = means[column];
    const double low = least[column];
    const double high = most[column];
    return {mean, std::max(high - mean, mean - low), std::max(high, -low), magnitudes[column]};
  }

  // Returns the lower limit of each sum if `side` is -1, and the upper if it is 1. docs/bounds.md derives
  // them under "Large attentions". They are not all finite if f32 has overflowed.
  ErrorSums limit(int64_t column, double side) const {
    const ColumnValues of_keys = values(column);
    const double size = std::fabs(of_keys.mean);
    const double tiny = of_keys.largest > 0 ? underflow : 0;
    const double dropped = (dropped_factors * (of_keys.largest + weight_floor)) + (keys * tiny);
    const double off_centre = (centre_error * size) + tiny;
    const ErrorSums found{moved[column], rounded[column] + (lost * size / 2), weights[column]};
    const ErrorSums error{(relative * found.moved) + dropped + (excess * off_centre),
                          (relative * found.rounded) + dropped + (lost * off_centre),
                          (relative * found.weight) + dropped};
    const double unsummed = unsummed_rounding * (found.weight + error.weight + ((1 + excess) * size));
    return {found.moved + (side * error.moved),
            found.rounded + (side * error.rounded) + (side > 0 ? unsummed : 0),
            found.weight + (side * error.weight)};
  }

  const double* means;
  const double* least;
  const double* most;
  const double* magnitudes;
  const double* moved;
  const double* rounded;  // without its part that is the same for all keys
  const double* weights;
  double excess;
  double lost;
  double keys;
  double weight_floor;
  // These are the errors of sums in f32.
  double relative = 0;
  double centre_error = 0;
  double dropped_factors = 0;
  double underflow = 0;
  double unsummed_rounding = 0;
};

class BlockSums {
 public:
  // It refers to its arguments.
  BlockSums(const HeadInputs& head, const Declaration& declaration);

  // The precision is that of the ErrorSums alone.
  void sum(QueryBlock chosen, Precision precision);

  const Softmax& softmax() const { return softmax_; }
  const QueryBlock& block() const { return softmax_.block(); }

  // Queries count from the first of the block.
  const QuerySums& of_query(int64_t i) const { return queries_[i]; }
  RowSums of_row(int64_t i) const;
  // These are in float64, whatever the precision of the block.
  ErrorSums errors_of(int64_t i, int64_t column);
  // Returns true if no kernel may round the key's probability to zero, and so none may skip it.
  bool must_count(int64_t i, int64_t key) const;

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
    template <class Number>
    void add(int64_t at, const Number* lows, const Number* highs, const Number* sizes, int64_t columns);
    void add(int64_t at, const Extremes& other) {
      add(at, other.least.data(), other.most.data(), other.magnitudes.data(), std::ssize(other.least));
    }
    void add_key(int64_t at, const Head& v, int64_t key) {
      add(at, v.row(key), v.row(key), v.row(key), v.columns());
    }

    std::vector<double> least;
    std::vector<double> most;
    std::vector<double> magnitudes;
  };

  double value_floor() const { return value_bound_.weight_floor(head_.v.format()); }
  // Rounding to f32 costs so little that limits serve in place of its sum.
  bool sums_roundings() const {
    return precision_ == Precision::f64 || declaration_.attention->probabilities != &kF32;
  }

  void find_softmax();
  void find_errors_of_sums(const Strip& strip, const TermCounter& terms);
  void add_logit_roundings(const Strip& strip);
  double add_errors_of_exponentials(const Strip& strip);
  template <class Exponentials>
  void weigh(const Strip& strip, Exponentials exponentials);
  void start_error_sums(Precision precision);
  void add_error_sums(const Strip& strip);
  const Extremes& extremes_of(const Strip& strip);
  void add_extremes(const Strip& strip);

  const HeadInputs& head_;
  Softmax softmax_;
  const Declaration& declaration_;
  SumBound logit_bound_;
  SumBound value_bound_;
  std::vector<double> logit_errors_;  // SumBound::relative for each count of terms
  ValueProduct of_values_;
  std::map<std::pair<int64_t, int64_t>, Extremes> of_strips_;  // by their first key and their count of keys

  Precision precision_ = Precision::f64;
  int64_t single_sums_ = 0;  // how often errors_of has summed for one output of the block
  std::vector<QuerySums> queries_;
  // These have an entry for each pair of a query and a key.
  RawVector<double> errors_;     // n
  RawVector<double> excesses_;   // p (exp(n) - 1)
  RawVector<double> roundings_;  // what rounding the kernel's p may lose
  RawVector<double> aligned_;    // the most that the rounded p can weigh in a matrix unit
  // These have an entry for each query and column.
  std::vector<double> half_means_;
  std::vector<double> moved_;
  std::vector<double> rounded_;
  std::vector<double> weights_;
  Extremes extremes_;
  Extremes shared_extremes_;  // for each column, over the strips whose keys are live for all queries
};

}  // namespace fpconform
