// The fits of a matmul's errors in terms of its addends and of the partial sums along K.

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "diagnosis/measure/errors.h"
#include "diagnosis/measure/range_search.h"
#include "references/matmul/item.h"

namespace fpconform {
namespace {

// The search for a range of K reads each sampled term some twenty times, so it takes this many at most.
constexpr int64_t kMostSampledTerms = 1 << 19;

// A kernel counts a term a whole number of times, so an estimate that is near such a number is taken as it.
double snapped(double multiple) {
  return std::fabs(multiple - std::round(multiple)) < 0.05 ? std::round(multiple) : multiple;
}

enum class ScalesPastEnd : uint8_t { last, next_in_memory };

// Returns the terms of one output, as they reach it. Past the end of K the elements are those that follow in
// memory.
std::vector<double> terms_of(const Problem& problem, const Position& at, int64_t first, int64_t end,
                             ScalesPastEnd scales = ScalesPastEnd::last) {
  std::vector<double> terms(end - first, problem.scalar("alpha") * problem.scalar("scale_out"));
  for (const auto& [name, index] : {std::pair{"a", at.row}, {"b", at.column}}) {
    const StoredOperand operand(problem, name, at.item);
    const StoredRow row = operand.row(index);
    const Tensor* const zeros = problem.find_input(std::string("zero_") + name);
    const Tensor* const offsets = problem.find_input(std::string("offset_") + name);
    double scale = 0;
    double shift = 0;
    for (int64_t k = first; k < end; ++k) {
      if (k == first || k % row.group_size == 0) {
        const int64_t group =
            (scales == ScalesPastEnd::last ? std::min(k, operand.depth() - 1) : k) / row.group_size;
        scale =
            row.scales == nullptr || row.first_scale + group < row.scales->size() ? row.scale(group) : kNan;
        const auto of_group = [&](const Tensor* each) {
          return each == nullptr ? 0 : each->value(std::min(row.first_scale + group, each->size() - 1));
        };
        shift = of_group(offsets) - (zeros == nullptr ? 0 : of_group(zeros) * scale);
      }
      terms[k - first] *=
          row.first + k < row.data->size() ? (decode(operand.format(), row.code(k)) * scale) + shift : kNan;
    }
  }
  return terms;
}

// Holds, for some outputs, the sums of the terms before each K position, or before each position within a
// period.
class PartialSums {
 public:
  PartialSums(const Points& points, const std::vector<std::vector<double>>& terms, int64_t period)
      : points_(points), sums_((period + 1) * points.size()) {
    for (size_t i = 0; i < points.size(); ++i) {
      for (int64_t k = 0; k < std::ssize(terms[i]); ++k)
        sums_[(((k % period) + 1) * points.size()) + i] += terms[i][k];
      // Each output counts alike, whatever its scales.
      const double size = std::inner_product(terms[i].begin(), terms[i].end(), terms[i].begin(), 0.0);
      weights_.push_back(size > 0 && std::isfinite(size) ? 1 / size : 0);
    }
    for (size_t at = points.size(); at < sums_.size(); ++at) sums_[at] += sums_[at - points.size()];
  }

  double over(Interval range, size_t i) const {
    return sums_[(range.end * points_.size()) + i] - sums_[(range.first * points_.size()) + i];
  }

  // Returns the multiple of the range's sums that is nearest to the errors, and the squares that it leaves.
  std::pair<double, double> fit(Interval range) const {
    double along = 0;
    double norm = 0;
    double total = 0;
    for (size_t i = 0; i < points_.size(); ++i) {
      const double sum = over(range, i);
      const double error = points_[i].error();
      along += weights_[i] * sum * error;
      norm += weights_[i] * sum * sum;
      total += weights_[i] * error * error;
    }
    return norm > 0 ? std::pair(along / norm, 1 - (along * along / norm / total)) : std::pair(0.0, 1.0);
  }

 private:
  const Points& points_;
  std::vector<double> sums_;
  std::vector<double> weights_;
};

void fit_range(const Errors& errors, const Points& points, const std::vector<std::vector<double>>& terms,
               int64_t period, Explanations& fits) {
  const auto depth = std::ssize(terms.front());
  const PartialSums sums(points, terms, period);
  const Interval range = best_range(period, [&](Interval each) { return sums.fit(each).second; });
  const double multiple = snapped(sums.fit(range).first);
  // A multiple of all of K is a factor or zeros, which have their fits.
  if (multiple == 0 || range.end - range.first == period) return;
  const double share = errors.share(
      [&](const Point& point) { return point.exact + (multiple * sums.over(range, &point - points.data())); },
      points);
  const std::string which = fmt::format("K positions {} to {} of {}{}", range.first, range.end - 1,
                                        period == depth ? "" : "each ", period);
  const std::string what = multiple == -1 ? "are dropped" : fmt::format("count {:.4g} times", 1 + multiple);
  fits.push_back(
      {multiple == -1 ? CauseId("k-terms-dropped") : CauseId("k-terms-weighted"),
       fmt::format("{} {}{}", which, what, errors.zone.phrase()),
       share,
       {{"first", range.first}, {"end", range.end}, {"period", period}, {"factor", 1 + multiple}}});
}

void fit_ranges(const Errors& errors, int64_t depth, Explanations& fits) {
  const Points points = spread_over(errors.points, std::clamp<int64_t>(kMostSampledTerms / depth, 16, 64));
  std::vector<std::vector<double>> terms;
  for (const Point& point : points) terms.push_back(terms_of(errors.problem, point.at, 0, depth));
  fit_range(errors, points, terms, depth, fits);
  for (int64_t period = 2; 2 * period <= depth && period <= kLargestTile; period *= 2)
    fit_range(errors, points, terms, period, fits);
}

void fit_overrun(const Errors& errors, int64_t depth, ScalesPastEnd scales, Explanations& fits) {
  const Points sampled = spread_over(errors.points, 64);
  for (int64_t tile = 2, tried = depth; tile <= kLargestTile; tile *= 2) {
    const int64_t end = round_up(depth, tile);
    if (std::exchange(tried, end) == end) continue;
    const auto beyond = [&](const Point& point) {
      const std::vector<double> terms = terms_of(errors.problem, point.at, depth, end, scales);
      return std::reduce(terms.begin(), terms.end());
    };
    Points points = sampled;
    std::erase_if(points, [&](const Point& point) { return std::isnan(beyond(point)); });
    fits.push_back(
        {"k-overrun",
         fmt::format("the sums{} run on to K = {}, into the next rows of a and b", errors.zone.phrase(), end),
         errors.share([&](const Point& point) { return point.exact + beyond(point); }, points),
         {{"end", end}}});
  }
}

// Along a row or a column, the errors are a mix of the sums under each scale.
void fit_block_factors(const Errors& errors, int64_t depth, bool by_row, Explanations& fits) {
  const char* const scaled = by_row ? "a" : "b";
  const int64_t width = StoredOperand(errors.problem, scaled, 0).group_size();
  const int64_t blocks = ceil_div(depth, width);
  const auto lines = grouped_by(errors.points, [&](const Point& point) {
    return std::pair(point.at.item, by_row ? point.at.row : point.at.column);
  });
  // A line needs over twice as many outputs as there are factors, or else any errors would fit.
  std::vector<Points> usable;
  for (const auto& [line, points] : lines) {
    if (std::ranges::count_if(points, &Point::errs) >= (2 * blocks) + 4 && count_sizes(points) >= blocks + 3)
      usable.push_back(spread_over(points, (4 * blocks) + 16));
  }
  if (blocks < 2 || blocks > 64 || usable.empty()) return;
  Points used;
  std::map<int64_t, double> predicted;
  std::vector<bool> is_off(blocks);
  for (const Points& points : spread_over(usable, 6)) {
    std::vector<std::vector<double>> sums(blocks, std::vector<double>(points.size()));
    std::vector<double> target;
    for (const Point& point : points) {
      const std::vector<double> terms = terms_of(errors.problem, point.at, 0, depth);
      for (int64_t k = 0; k < depth; ++k) sums[k / width][target.size()] += terms[k];
      target.push_back(point.error());
    }
    const std::vector<double> factors = least_squares(sums, target);
    for (size_t i = 0; i < points.size(); ++i) {
      double& value = predicted[points[i].index] = points[i].exact;
      for (int64_t block = 0; block < blocks; ++block) value += factors[block] * sums[block][i];
    }
    for (int64_t block = 0; block < blocks; ++block)
      is_off[block] = is_off[block] || std::fabs(factors[block]) > 0.1;
    used.insert(used.end(), points.begin(), points.end());
  }
  if (!contains(is_off, true)) return;
  fits.push_back(
      {"wrong-factors",
       fmt::format("blocks {} of the {} along K have wrong factors{}, one for each {}, as from a wrong scale",
                   ranges_text(is_off), blocks, errors.zone.phrase(), by_row ? "row" : "column"),
       errors.share([&](const Point& point) { return predicted.at(point.index); }, used)});
}

void fit_addend(const Errors& errors, const Tensor& addend, Explanations& fits) {
  const double gain = errors.problem.scalar("scale_out");
  const auto term_of = [&](const Point& point) { return gain * addend.value(point.index % addend.size()); };
  std::vector<double> multiples;
  for (const Point& point : errors.points) {
    if (term_of(point) != 0 && std::isfinite(term_of(point)))
      multiples.push_back(point.error() / term_of(point));
  }
  const double multiple = snapped(median_of(multiples));
  const std::string what =
      multiple == -1 ? "is not added" : fmt::format("is added {:.4g} times", 1 + multiple);
  fits.push_back({"addend-weighted",
                  fmt::format("{} {}{}", addend.spec().name, what, errors.zone.phrase()),
                  errors.share([&](const Point& point) { return point.exact + (multiple * term_of(point)); }),
                  {{"factor", 1 + multiple}}});
}

}  // namespace

void fit_matmul(const Errors& errors, Explanations& fits) {
  if (!causes::is_matmul(errors.problem)) return;
  for (const char* name : {"bias", "c"}) {
    if (const Tensor* const addend = errors.problem.find_input(name)) fit_addend(errors, *addend, fits);
  }
  const int64_t depth = errors.problem.input("a").spec().columns();
  fit_ranges(errors, depth, fits);
  for (const ScalesPastEnd scales : {ScalesPastEnd::last, ScalesPastEnd::next_in_memory})
    fit_overrun(errors, depth, scales, fits);
  for (const bool by_row : {true, false}) fit_block_factors(errors, depth, by_row, fits);
}

}  // namespace fpconform
