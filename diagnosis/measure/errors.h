#pragma once

// A sample of one output tensor's errors, to which accounts of them are fitted.

#include <functional>
#include <map>
#include <span>

#include "diagnosis/measure/area.h"
#include "framework/problem.h"

namespace fpconform {

// An output that is finite, and whose exact value is.
struct Point {
  int64_t index;
  Position at;
  double got;
  double exact;
  double slack;  // what the last rounding may add

  double error() const { return got - exact; }
  bool errs() const { return std::fabs(error()) > slack; }
};

using Points = std::vector<Point>;
// What a kernel with one mistake gives before its last rounding. NaN if that is not known.
using Prediction = std::function<double(const Point& point)>;

// How the errors may have come about.
struct Account {
  std::string id;
  std::string text;
  double share;  // see Errors::share
  std::map<std::string, double> values;
  bool is_general =
      false;  // it has a number for each row or column, so it fits many a more telling mistake too
};

using Accounts = std::vector<Account>;

class Errors {
 public:
  // Fewer outputs fit too much by chance.
  static constexpr int64_t kLeastErring = 8;

  Errors(const Problem& failed, const Tensor& output, std::span<const Expectation> due, const Area& within);

  // The part of each erring output's squared error that the prediction removes, on average, so that no huge
  // error drowns the others. Each right output that it spoils counts against it. 0 if too few of the points
  // err.
  double share(const Prediction& predict, std::span<const Point> among) const;
  double share(const Prediction& predict) const { return share(predict, points); }

  const TensorSpec& spec() const { return got.spec(); }
  double exact_at(int64_t index) const { return expected[static_cast<size_t>(index)].exact; }
  // "the outputs in rows 0-3"
  std::string subject() const;

  const Problem& problem;
  const Tensor& got;
  std::span<const Expectation> expected;
  const Area& area;
  Points points;  // of some rows and some columns of the area, in order

 private:
  double typical_error_ = 0;
};

// At most `count`, spread evenly and with both ends.
template <class Item>
std::vector<Item> spread_over(const std::vector<Item>& items, int64_t count) {
  if (std::ssize(items) <= count) return items;
  std::vector<Item> some;
  some.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    some.push_back(items[i * (std::ssize(items) - 1) / std::max<int64_t>(count - 1, 1)]);
  return some;
}

// How many different magnitudes their exact values have. Equal outputs are no more evidence than one.
int64_t count_sizes(const Points& points);

// 0 if there are none.
double median_of(std::vector<double> values);

// The factors of the columns whose sum is nearest to `target`. Columns that add nothing new get 0.
std::vector<double> least_squares(std::vector<std::vector<double>> columns, std::vector<double> target);

// Each adds the accounts that it can find. The first two serve all operations, and the others one each.
using Fitter = void(const Errors& errors, Accounts& accounts);
Fitter fit_lines;
Fitter fit_moves;
Fitter fit_matmul;
Fitter fit_attention;
Fitter fit_quantize;

}  // namespace fpconform
