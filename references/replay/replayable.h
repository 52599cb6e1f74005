#pragma once

// What an operation offers to the sharp tests.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "references/check/region.h"
#include "references/numerics/vectors.h"
#include "references/replay/replay_errors.h"

namespace fpconform {

// The first ones add each sum up in one piece, and the last ones split it.
inline constexpr int kWholeReplays = 32;
inline constexpr int kReplays = kWholeReplays + 4;

// What the sharp tests know of one output. If its exact value is not finite, it takes no part in them.
struct Truth {
  double exact = 0;
  double norm = 0;            // sqrt(exact^2 + sum of term^2), the measure of its error
  double slack = 0;           // an error that is never counted: that of the f32 steps around the sum
  double proportion_key = 0;  // equal for outputs whose terms are in proportion, and so err alike
  double trust = 1;           // its weight in a regression, which is less where whole rows err alike
  bool may_overflow = false;  // on the way, though the result is in range
};

// Estimates hold as much of the truths of a run of outputs as it takes to choose suspects.
struct Estimates {
  Run<double> exact;
  Run<double> norm;
  Run<double> slack;
  Run<int64_t> may_overflow;
  // Only rough estimates have this. They understate the square of each norm by at most such a factor.
  const Run<double>* understatements = nullptr;

  Truth truth(int64_t i) const { return {exact[i], norm[i], slack[i], 0, 1, may_overflow[i] != 0}; }
  void set(int64_t i, const Truth& truth) {
    std::tie(exact[i], norm[i], slack[i]) = std::tuple(truth.exact, truth.norm, truth.slack);
    may_overflow[i] = truth.may_overflow ? 1 : 0;
  }
};

// An estimator covers at most kRun outputs in row i of a region, from its column `first` on.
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

// A replayer computes the outputs of a region as a right kernel might. They are numbered row by row.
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
  // Returns the cost of one replay, in terms that a scalar model adds up.
  virtual double cost(int64_t rows, int64_t columns) const = 0;
};

// Returns one matrix of the output, or null for one that cannot be replayed.
using ReplayableMatrices = std::function<std::unique_ptr<Replayable>(int64_t index)>;

}  // namespace fpconform
