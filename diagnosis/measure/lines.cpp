// The fits in which each output is a simple function of its exact value: the same for all, or one for each
// row, column or batch item.

#include <fmt/format.h>

#include <ranges>

#include "diagnosis/measure/errors.h"

namespace fpconform {
namespace {

// Returns the median ratio in the larger half of the values, in which rounding weighs least.
double factor_in(Points points) {
  std::erase_if(points, [](const Point& point) { return point.exact == 0; });
  if (points.empty()) return 1;
  std::ranges::sort(points, std::greater(), [](const Point& point) { return std::fabs(point.exact); });
  std::vector<double> ratios;
  for (const Point& point : std::span(points).first((points.size() + 1) / 2))
    ratios.push_back(point.got / point.exact);
  return median_of(ratios);
}

double offset_in(Points points) {
  std::ranges::sort(points, {}, &Point::slack);
  std::vector<double> errors;
  for (const Point& point : std::span(points).first((points.size() + 1) / 2)) errors.push_back(point.error());
  return median_of(errors);
}

// Values that are all alike, or nearly so, fit a factor, an offset and a constant equally well.
bool are_varied(const Points& points) {
  if (count_sizes(points) < 3) return false;
  std::vector<double> values;
  std::ranges::transform(points, std::back_inserter(values), &Point::exact);
  std::ranges::sort(values);
  const double low = values[values.size() / 8];
  const double high = values[values.size() - 1 - (values.size() / 8)];
  return high - low > std::max(std::fabs(low), std::fabs(high)) / 4;
}

void fit_constant(const Errors& errors, Explanations& fits) {
  std::vector<double> values;
  std::ranges::transform(errors.points, std::back_inserter(values), &Point::got);
  const double value = median_of(values) + 0.0;
  if (value != 0 && !are_varied(errors.points)) return;
  const CauseId zeros = errors.zone.is_whole() ? CauseId("all-zero") : CauseId("zeros");
  fits.push_back({.cause = value == 0 ? zeros : CauseId("constant"),
                  .text = fmt::format("{} are all {:.6g}", errors.subject(), value),
                  .share = errors.share([&](const Point&) { return value; }),
                  .values = {{"value", value}},
                  .displaces_fits = value == 0,
                  .ties_with_mistakes = value == 0});
}

// Any tiny factor removes the error of values that nearly vanish, so it must also be near their ratios.
bool follow(const Points& points, double factor) {
  const auto near = std::ranges::count_if(points, [&](const Point& point) {
    return std::fabs(point.got - (factor * point.exact)) <= point.slack + (std::fabs(point.got) / 4);
  });
  return 4 * near >= 3 * std::ssize(points);
}

void fit_factor(const Errors& errors, Explanations& fits) {
  // Below this factor the outputs are as good as zero.
  constexpr double kVanishing = 0x1p-10;
  // Many a mistake in a sign or in the bias of an exponent gives one of these factors.
  constexpr std::array kOfExponents{0.25, 0.5, 2.0, 4.0, -1.0};
  const double factor = factor_in(errors.points);
  if (factor == 0 || factor == 1 || !follow(errors.points, factor)) return;
  const bool is_of_scales = errors.spec().name != "out";
  const bool is_of_exponent =
      std::ranges::any_of(kOfExponents, [&](double each) { return std::fabs((factor / each) - 1) < 0.01; });
  // Values that are all alike fit an offset as well, so they count only for a likely factor in all of them.
  if (!are_varied(errors.points) && !((is_of_exponent || is_of_scales) && errors.zone.is_whole())) return;
  fits.push_back({.cause = is_of_scales ? CauseId("scale-off-by-factor") : CauseId("off-by-factor"),
                  .text = fmt::format("{} are {:.4g} times what they should be", errors.subject(), factor),
                  .share = errors.share([&](const Point& point) { return factor * point.exact; }),
                  .values = {{"factor", factor}},
                  .displaces_fits = std::fabs(factor) < kVanishing,
                  .ties_with_mistakes = is_of_exponent || is_of_scales});
}

void fit_offset(const Errors& errors, Explanations& fits) {
  if (!are_varied(errors.points)) return;
  const double offset = offset_in(errors.points);
  fits.push_back(
      {"offset",
       fmt::format("{} are {:.4g} too {}", errors.subject(), std::fabs(offset), offset > 0 ? "high" : "low"),
       errors.share([&](const Point& point) { return point.exact + offset; }),
       {{"offset", offset}}});
}

// A factor or an offset is fitted to no fewer outputs than this, so that five of them can refute it.
constexpr int64_t kLeastInGroup = 6;

using GroupOf = std::function<int64_t(const Point& point)>;
using Groups = std::map<int64_t, Points>;

// Fits one factor, or else one offset, to each group of outputs.
void fit_groups(const Errors& errors, const Groups& groups, const GroupOf& group_of, std::string_view name,
                bool is_factor, Explanations& fits) {
  Points usable;
  std::map<int64_t, double> numbers;
  for (const auto& [group, points] : groups) {
    usable.insert(usable.end(), points.begin(), points.end());
    numbers[group] = is_factor ? factor_in(points) : offset_in(points);
  }
  if (groups.size() < 2 || 2 * usable.size() < errors.points.size()) return;
  const auto predict = [&](const Point& point) {
    const double number = numbers.at(group_of(point));
    return is_factor ? point.exact * number : point.exact + number;
  };
  const auto [least, most] = std::ranges::minmax(std::views::values(numbers));
  const bool is_like_bias = !is_factor && errors.problem.find_input("bias") != nullptr;
  fits.push_back({is_factor ? CauseId("wrong-factors") : CauseId("wrong-offsets"),
                  fmt::format("{} are right but for one {} in each {}, from {:.4g} to {:.4g}{}",
                              errors.subject(), is_factor ? "factor" : "offset", name, least, most,
                              is_like_bias ? ", as from a wrong bias" : ""),
                  errors.share(predict, usable),
                  {{"least", least}, {"most", most}}});
}

}  // namespace

void fit_uniform(const Errors& errors, Explanations& fits) {
  for (Fitter* fit : {fit_constant, fit_factor, fit_offset}) fit(errors, fits);
}

void fit_lines(const Errors& errors, Explanations& fits) {
  const int64_t width = errors.spec().columns();
  const std::array<std::pair<const char*, GroupOf>, 3> kinds{{
      {"item", [](const Point& point) { return point.at.item; }},
      {"row", [=](const Point& point) { return point.index / width; }},
      {"column", [=](const Point& point) { return (point.at.item * width) + point.at.column; }},
  }};
  for (const auto& [name, line_of] : kinds) {
    Groups lines = grouped_by(errors.points, line_of);
    std::erase_if(lines, [](const auto& line) {
      const auto zeros = std::ranges::count(line.second, 0.0, &Point::exact);
      return std::ssize(line.second) - zeros < kLeastInGroup || !are_varied(line.second);
    });
    for (const bool is_factor : {true, false}) fit_groups(errors, lines, line_of, name, is_factor, fits);
  }
  // A quantizer's elements, or a dequantizer's outputs, may be under the scale of another block.
  if (errors.spec().name != "out" || !errors.problem.attributes.contains("block")) return;
  const GroupOf block_of = [&, block = errors.problem.block("block")](const Point& point) {
    return block.scale_index(errors.spec(), point.index / width, point.at.column);
  };
  const Groups blocks = grouped_by(errors.points, block_of);
  if (std::ssize(errors.points) >= kLeastInGroup * std::ssize(blocks))
    fit_groups(errors, blocks, block_of, "block of scales", true, fits);
}

}  // namespace fpconform
