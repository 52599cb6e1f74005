#pragma once

// What an operation offers to the sharp tests.

#include <cstdint>
#include <memory>
#include <vector>

#include "framework/verdict.h"

namespace fpconform {

// The first ones add each sum up in one piece, and the last ones split it.
inline constexpr int kWholeReplays = 32;
inline constexpr int kReplays = kWholeReplays + 4;

// Of one output. One whose exact value is not finite takes no part in the tests.
struct Truth {
  double exact = 0;
  double norm = 0;            // sqrt(exact^2 + sum of term^2), the measure of its error
  double slack = 0;           // an error that is never counted: that of the f32 steps around the sum
  double twin = 0;            // the same for outputs whose terms are in proportion, and so err alike
  double trust = 1;           // its weight in a regression, which is less where whole rows err alike
  bool may_overflow = false;  // on the way, though the result is in range
};

// The slack of an f32 sum, as a share of its norm.
double f32_slack(int64_t terms);

// Some rows against some columns. Each list is in rising order.
struct Region {
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;

  size_t size() const { return rows.size() * columns.size(); }
};

// The outputs of a region, row by row.
class Patch {
 public:
  virtual ~Patch() = default;

  // The errors before the last rounding, in one of the kReplays ways of using the declared arithmetic.
  virtual std::vector<double> replay(int number) const = 0;

  std::vector<Truth> truths;
  // Both are shares of the norm. The unit's last place, and what it may lose in an order that no replay
  // takes.
  double grain = 0;
  double unseen = 0;
};

// One matrix of outputs.
class Replayable {
 public:
  virtual ~Replayable() = default;

  // Good enough to choose suspects by, and quick on many outputs.
  virtual std::vector<Truth> estimate(const Region& region) const = 0;
  virtual std::unique_ptr<Patch> patch(const Region& region) const = 0;
  // Of one replay, in terms of a scalar model.
  virtual double cost(int64_t rows, int64_t columns) const = 0;
  virtual std::vector<Element> describe(int64_t row, int64_t column) const = 0;
};

}  // namespace fpconform
