#pragma once

// What is right for the queries of one head. docs/bounds.md derives the bound.

#include <memory>

#include "references/attention/attention.h"

namespace fpconform {

class HeadBound {
 public:
  virtual ~HeadBound() = default;

  // Makes a row of the region the present one. Rows come in rising order.
  virtual void go_to(int64_t row) = 0;
  // The next four are about the present row.
  virtual Expectation expect(int64_t column) = 0;
  virtual bool bracket(int64_t first, int64_t count, Brackets& brackets) const = 0;
  virtual Expectation expect_log_sum_exp(const Format& format) const = 0;
  // Returns the key that weighs most, or -1 if the query sees none.
  virtual int64_t likeliest_key() const = 0;

  // Gives the region's estimates, once every row has been the present one. Returns false if it has none.
  virtual bool estimate(const std::function<void(const Estimator&)>& use) const = 0;
};

// It refers to the problem, the declaration and the region.
std::unique_ptr<HeadBound> bound_of_head(const Problem& problem, int64_t head, const Declaration& declaration,
                                         const Region& region, const Needs& needs);

}  // namespace fpconform
