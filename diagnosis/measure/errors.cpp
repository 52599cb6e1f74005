#include "diagnosis/measure/errors.h"

#include <numeric>
#include <set>

#include "cases/random.h"

namespace fpconform {
namespace {

// So many rows and columns are sampled. That is enough to fit a dozen factors along one line, and few enough
// that hundreds of candidates take milliseconds.
constexpr int64_t kSampled = 48;

// Takes both ends, and draws one from each interval between, since even steps could all miss a periodic
// fault.
std::vector<int64_t> sample_of(const std::vector<bool>& has, int64_t count) {
  std::vector<int64_t> all;
  for (int64_t at = 0; at < std::ssize(has); ++at) {
    if (has[at]) all.push_back(at);
  }
  if (std::ssize(all) <= count) return all;
  Random random(0, "", 0);
  std::vector<int64_t> some{all.front()};
  for (int64_t i = 1; i + 1 < count; ++i) {
    const int64_t first = i * std::ssize(all) / count;
    some.push_back(all[first + random.below(((i + 1) * std::ssize(all) / count) - first)]);
  }
  some.push_back(all.back());
  return some;
}

double half_step(double value, const Format& format) {
  const int exponent =
      value == 0 ? format.min_exponent() : std::max(std::ilogb(value), format.min_exponent());
  // The arithmetic before the rounding is that of f32 at best, whose last three bits are noise. The exact
  // value of a power-of-two scale is rounded already.
  return std::ldexp(1.0,
                    exponent - (format.fraction_bits == 0 ? 20 : std::min(format.fraction_bits, 20)) - 1);
}

double dot_of(const std::vector<double>& left, const std::vector<double>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace

Errors::Errors(const Problem& failed, const Tensor& output, std::span<const Expectation> due,
               const Zone& within)
    : problem(failed), got(output), expected(due), zone(within) {
  const int64_t width = spec().columns();
  std::vector<bool> has_line(got.size() / width, zone.is_whole());
  std::vector<bool> has_column(width, zone.is_whole());
  for (int64_t index = 0; index < std::ssize(zone.outside); ++index) {
    if (zone.has(index)) has_line[index / width] = has_column[index % width] = true;
  }
  const auto room_beside = [](const std::vector<bool>& other) {
    return kSampled * kSampled /
           std::clamp<int64_t>(std::count(other.begin(), other.end(), true), 1, kSampled);
  };
  const std::vector<int64_t> columns = sample_of(has_column, room_beside(has_line));
  for (const int64_t line : sample_of(has_line, room_beside(has_column))) {
    for (const int64_t column : columns) {
      const int64_t index = (line * width) + column;
      const double value = value_or_nan(got, index);
      if (!zone.has(index) || !std::isfinite(value) || !std::isfinite(exact_at(index))) continue;
      // An output that rightly saturates says nothing.
      if (std::fabs(value) == max_value(got.format()) && exact_at(index) / value > 1) continue;
      points.push_back(
          {index, position_in(spec(), index), value, exact_at(index), half_step(value, got.format())});
    }
  }
  std::vector<double> sizes;
  for (const Point& point : points) {
    if (point.errs()) sizes.push_back(std::fabs(point.error()));
  }
  typical_error_ = median_of(sizes);
}

double Errors::share(const Prediction& predict, std::span<const Point> among) const {
  // The declared arithmetic may lose this much. A bound can be far too wide for that, so it is not all
  // believed.
  const auto beyond_noise = [&](const Point& point, double miss) {
    return std::fabs(miss) - point.slack -
           std::fmin(expected[static_cast<size_t>(point.index)].bound, typical_error_ / 4);
  };
  const auto erring = static_cast<double>(std::ranges::count_if(
      among, [&](const Point& point) { return beyond_noise(point, point.error()) > 0; }));
  if (erring < kLeastWrongOutputs) return 0;
  const double largest = max_value(got.format());
  double left = 0;
  for (const Point& point : among) {
    const double before = beyond_noise(point, point.error());
    const double after = beyond_noise(point, point.got - std::clamp(predict(point), -largest, largest));
    if (after <= 0) continue;
    const double part = std::fmin(after / (before > 0 ? before : point.slack), 1);
    left += part * part;
    if (left >= erring) return 0;
  }
  return 1 - (left / erring);
}

std::string Errors::subject() const {
  return (spec().name == "out" ? "the outputs" : "the values of " + spec().name) + zone.phrase();
}

int64_t count_sizes(const Points& points) {
  std::set<float> sizes;
  for (const Point& point : points) sizes.insert(static_cast<float>(std::fabs(point.exact)));
  return std::ssize(sizes);
}

double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

// This is Gram-Schmidt, with each orthogonal column kept as a mix of the given ones.
std::vector<double> least_squares(std::vector<std::vector<double>> columns, std::vector<double> target) {
  const auto subtract = [](std::vector<double>& from, double factor, const std::vector<double>& other) {
    for (size_t i = 0; i < from.size(); ++i) from[i] -= factor * other[i];
  };
  const size_t count = columns.size();
  std::vector<double> factors(count);
  std::vector mixes(count, std::vector<double>(count));
  std::vector<double> norms(count);
  for (size_t j = 0; j < count; ++j) {
    mixes[j][j] = 1;
    const double whole = dot_of(columns[j], columns[j]);
    for (size_t i = 0; i < j; ++i) {
      if (norms[i] == 0) continue;
      const double along = dot_of(columns[j], columns[i]) / norms[i];
      subtract(columns[j], along, columns[i]);
      subtract(mixes[j], along, mixes[i]);
    }
    const double norm = dot_of(columns[j], columns[j]);
    if (!(norm > 1e-12 * whole)) continue;
    norms[j] = norm;
    const double along = dot_of(target, columns[j]) / norm;
    subtract(target, along, columns[j]);
    subtract(factors, -along, mixes[j]);
  }
  return factors;
}

}  // namespace fpconform
