#pragma once

// What an operation offers to the sharp tests.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "framework/verdict.h"
#include "references/numerics/vectors.h"
#include "references/sharp/replay_errors.h"

namespace fpconform {

// The first ones add each sum up in one piece, and the last ones split it.
inline constexpr int kWholeReplays = 32;
inline constexpr int kReplays = kWholeReplays + 4;

// Of one output. One whose exact value is not finite takes no part in the tests.
struct Truth {
  double exact = 0;
  double norm = 0;            // sqrt(exact^2 + sum of term^2), the measure of its error
  double slack = 0;           // an error that is never counted: that of the f32 steps around the sum
  double proportion_key = 0;  // equal for outputs whose terms are in proportion, and so err alike
  double trust = 1;           // its weight in a regression, which is less where whole rows err alike
  bool may_overflow = false;  // on the way, though the result is in range
};

// The same of a run of outputs, as far as choosing suspects needs it.
struct Estimates {
  Run<double> exact;
  Run<double> norm;
  Run<double> slack;
  Run<int64_t> may_overflow;

  Truth truth(int64_t i) const { return {exact[i], norm[i], slack[i], 0, 1, may_overflow[i] != 0}; }
  void set(int64_t i, const Truth& truth) {
    std::tie(exact[i], norm[i], slack[i]) = std::tuple(truth.exact, truth.norm, truth.slack);
    may_overflow[i] = truth.may_overflow ? 1 : 0;
  }
};

// Of at most kRun outputs in row i of a region, from its column `first` on.
using Estimator = std::function<const Estimates&(int64_t i, int64_t first, int64_t count)>;

// Hands `use` an estimator for truths that are all at hand, in rows of `width`.
inline void use_as_estimates(const std::vector<Truth>& truths, int64_t width,
                             const std::function<void(const Estimator&)>& use) {
  Estimates run;
  use([&](int64_t i, int64_t first, int64_t count) -> auto& {
    for (int64_t j = 0; j < count; ++j) run.set(j, truths[(i * width) + first + j]);
    return run;
  });
}

// The slack of an f32 sum, as a share of its norm.
double f32_slack(int64_t terms);

// Some rows against some columns. Each list is in rising order.
struct Region {
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;

  size_t size() const { return rows.size() * columns.size(); }
};

// The outputs of a region, row by row.
class Replayer {
 public:
  virtual ~Replayer() = default;

  // Computes the outputs in one of the kReplays ways of using the declared arithmetic.
  virtual ReplayErrors replay(int number) const = 0;

  std::vector<Truth> truths;
  // Both are shares of the norm. The unit's last place, and what it may lose in an order that no replay
  // takes.
  double last_place = 0;
  double unseen = 0;
  // A narrow unit that cuts its terms loses by their signs. What its segments lose is drift, and not luck.
  bool only_drifts = false;
};

// One matrix of outputs.
class Replayable {
 public:
  virtual ~Replayable() = default;

  // Good enough to choose suspects by, and quick on many outputs.
  virtual void estimate(const Region& region, const std::function<void(const Estimator&)>& use) const = 0;
  virtual std::unique_ptr<Replayer> replayer(const Region& region) const = 0;
  // Of one replay, in terms of a scalar model.
  virtual double cost(int64_t rows, int64_t columns) const = 0;
  virtual std::vector<Element> describe(int64_t row, int64_t column) const = 0;
};

}  // namespace fpconform
