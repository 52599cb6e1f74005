#pragma once

// What the sharp tests need to know of the outputs of one head.

#include <vector>

#include "references/attention/softmax.h"
#include "references/replay/replayable.h"

namespace fpconform {

// Gathers the truths of some columns, one block of queries after another.
class AttentionTruths {
 public:
  // It refers to its first three arguments. With f32, the norms and slacks are estimates.
  AttentionTruths(const HeadInputs& head, const Declaration& declaration, const Region& region,
                  Precision precision);

  // Adds the rows of the softmax's present block.
  void add(const Softmax& softmax);
  // Adds all rows of the region. `probabilities` gets those of each, unless it is null. They are NaN if no
  // key is visible.
  void add_region(std::vector<float>* probabilities = nullptr);

  std::vector<Truth> outputs;
  double largest_norm = 0;  // No logit's terms have a larger norm.

 private:
  void sum(const Softmax& softmax, Precision precision);
  void weigh(const Softmax& softmax, const Strip& strip);
  bool has_lost_small_terms(const QueryBlock& block) const;

  const HeadInputs& head_;
  const Declaration& declaration_;
  const Region& region_;
  Precision precision_;
  ValueProduct of_values_;
  // These have an entry for each pair of a strip.
  RawVector<double> squares_;
  RawVector<double> errors_;  // from the f32 steps on the way to the probability
  // These have an entry for each query of a block.
  OfQueries largest_norms_{};
  OfQueries mean_errors_{};  // NaN if no key is visible, or a logit may overflow
  OfQueries sums_of_squares_{};
  // These have an entry for each query and column.
  std::vector<double> squared_terms_;
  std::vector<double> slacks_;
};

}  // namespace fpconform
