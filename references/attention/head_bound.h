#pragma once

// What is right for the queries of one head. docs/bounds.md derives the bound.

#include <memory>

#include "references/attention/attention.h"

namespace fpconform {

class HeadBound {
 public:
  virtual ~HeadBound() = default;

  // Adds an expectation for each column.
  virtual void expect_row(int64_t row, std::vector<Expectation>& expected) = 0;
  // The next two are about the row that was expected last.
  virtual Expectation expect_log_sum_exp(const Format& format) const = 0;
  // Returns the key that weighs most, or -1 if the query sees none.
  virtual int64_t likeliest_key() const = 0;
};

// It refers to its arguments. Rows are worked out in blocks, which stop at `end_row`.
std::unique_ptr<HeadBound> bound_of_head(const Problem& problem, int64_t head, const Declaration& declaration,
                                         int64_t end_row);

}  // namespace fpconform
