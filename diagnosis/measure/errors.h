#pragma once

// A sample of one output tensor's errors, to which causes are fitted.

#include <functional>
#include <span>

#include "diagnosis/causes/explanation.h"
#include "diagnosis/measure/zone.h"
#include "diagnosis/numbers.h"

namespace fpconform {

// A sampled output. Both its value and its exact value are finite.
struct Point {
  int64_t index;
  Position at;
  double got;
  double exact;
  double slack;  // The last rounding may add this much.

  double error() const { return got - exact; }
  bool errs() const { return std::fabs(error()) > slack; }
};

using Points = std::vector<Point>;
// Returns what a kernel with one mistake gives before its last rounding, or NaN if that is not known.
using Prediction = std::function<double(const Point& point)>;

class Errors {
 public:
  Errors(const Problem& failed, const Tensor& output, std::span<const Expectation> due, const Zone& within);

  // Returns the part of each erring output's squared error that the prediction removes, on average, so that
  // no huge error drowns the others. Each right output that it spoils counts against it. It is 0 if too few
  // of the points err.
  double share(const Prediction& predict, std::span<const Point> among) const;
  double share(const Prediction& predict) const { return share(predict, points); }

  const TensorSpec& spec() const { return got.spec(); }
  double exact_at(int64_t index) const { return expected[static_cast<size_t>(index)].exact; }
  // Returns a text such as "the outputs in rows 0-3".
  std::string subject() const;

  const Problem& problem;
  const Tensor& got;
  std::span<const Expectation> expected;
  const Zone& zone;
  Points points;  // They lie in some rows and columns of the zone, in order.

 private:
  double typical_error_ = 0;
};

// Returns the points under the keys that `key_of` gives them, such as their rows.
template <class KeyOf>
auto grouped_by(const Points& points, const KeyOf& key_of) {
  std::map<std::invoke_result_t<KeyOf, Point>, Points> groups;
  for (const Point& point : points) groups[key_of(point)].push_back(point);
  return groups;
}

// Returns how many different magnitudes the exact values have. Equal outputs are no more evidence than one.
int64_t count_sizes(const Points& points);

// Returns 0 if there are no values.
double median_of(std::vector<double> values);

// Returns the factors of the columns whose sum is nearest to `target`. Columns that add nothing new get 0.
std::vector<double> least_squares(std::vector<std::vector<double>> columns, std::vector<double> target);

// Returns the element's value, or NaN if its code is none of its format.
inline double value_or_nan(const Tensor& tensor, int64_t index) {
  return tensor.format().is_valid(tensor.code(index)) ? tensor.value(index) : kNan;
}

// Each fitter adds its candidates, however poor. The first three serve all operations, and the others one.
using Fitter = void(const Errors& errors, Explanations& fits);
Fitter fit_uniform, fit_lines, fit_moves, fit_matmul, fit_attention;

// Says where the wrong outputs lie, what they hold, and which inputs they have.
void add_facts(const Errors& errors, const std::vector<bool>& is_wrong, const Tensor* scales,
               Assessment& assessment);

}  // namespace fpconform
