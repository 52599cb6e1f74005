#pragma once

// The exact attention of a block of queries, on which both the bound and the sharp tests' truths build.

#include <functional>

#include "references/attention/products.h"

namespace fpconform {

// A key of a query is visible unless it is masked, and live if its logit is not minus infinity either.
struct QuerySoftmax {
  int64_t visible = 0;
  int64_t live = 0;
  int64_t likeliest_key = 0;
  bool has_nan = false;     // some visible logit is NaN
  double top = -kInfinity;  // the largest logit
  double total = 0;         // the softmax's divisor, sum(exp(logit - top))
};

class Softmax {
 public:
  explicit Softmax(const HeadInputs& head) : head_(head), of_values_(head) {}

  // Writes the products of q and k for a strip, whose masks are known by then.
  using SumsOfStrip = std::function<void(const Strip& strip, double* sums)>;

  void choose(QueryBlock block) { block_ = std::move(block); }
  // These work on the chosen block. The second is for a caller that has the products anyway.
  void find();
  void find(const SumsOfStrip& write_sums);

  const QueryBlock& block() const { return block_; }
  // Queries count from the first of the block.
  const QuerySoftmax& of_query(int64_t i) const { return queries_[i]; }
  OfQueries tops() const;

  // These have an entry for each pair of a query and a key, from the strip's first on.
  const double* sums(const Strip& strip) const { return &sums_[strip.first_pair]; }  // of q times k
  const double* masks(const Strip& strip) const {
    return has_masks(strip) ? &masks_[strip.first_pair] : zeros_.data();
  }
  const double* logits(const Strip& strip) const { return &logits_[strip.first_pair]; }
  const double* probabilities(const Strip& strip) const { return &probabilities_[strip.first_pair]; }

  // Returns the outputs before V's scale, query by query.
  const std::vector<double>& means() const { return means_; }

 private:
  bool has_masks(const Strip& strip) const;
  void fill_masks(const Strip& strip);
  bool write_logits(const Strip& strip, OfQueries& top);
  void count_keys(const Strip& strip);
  void find_logits(const SumsOfStrip& write_sums);
  void find_means();

  const HeadInputs& head_;
  ValueProduct of_values_;
  QueryBlock block_;
  std::vector<QuerySoftmax> queries_;
  RawVector<double> sums_;
  RawVector<double> masks_;
  std::vector<double> zeros_;  // the masks of a strip that has none
  RawVector<double> logits_;
  RawVector<double> probabilities_;
  std::vector<double> means_;
};

}  // namespace fpconform
