// Accounts in which each output is a simple function of its exact value: the same for all, or one for each
// row, column or batch item.

#include <fmt/format.h>

#include <ranges>

#include "diagnosis/measure/errors.h"

namespace fpconform {
namespace {

// From the larger half of the values, in which rounding weighs least.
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

void fit_constant(const Errors& errors, Accounts& accounts) {
  std::vector<double> values;
  std::ranges::transform(errors.points, std::back_inserter(values), &Point::got);
  const double value = median_of(values) + 0.0;
  if (value != 0 && !are_varied(errors.points)) return;
  const char* const id = errors.area.is_whole() ? "all-zero" : "zeros";
  accounts.push_back({value == 0 ? id : "constant",
                      fmt::format("{} are all {:.6g}", errors.subject(), value),
                      errors.share([&](const Point&) { return value; }),
                      {{"value", value}}});
}

// Any tiny factor removes the error of values that nearly vanish, so it must also be near their ratios.
bool follow(const Points& points, double factor) {
  const auto near = std::ranges::count_if(points, [&](const Point& point) {
    return std::fabs(point.got - (factor * point.exact)) <= point.slack + (std::fabs(point.got) / 4);
  });
  return 4 * near >= 3 * std::ssize(points);
}

void fit_factor_and_offset(const Errors& errors, Accounts& accounts) {
  if (!are_varied(errors.points)) return;
  if (const double factor = factor_in(errors.points);
      factor != 0 && factor != 1 && follow(errors.points, factor)) {
    accounts.push_back({errors.spec().name == "out" ? "off-by-factor" : "scale-off-by-factor",
                        fmt::format("{} are {:.4g} times what they should be", errors.subject(), factor),
                        errors.share([&](const Point& point) { return factor * point.exact; }),
                        {{"factor", factor}}});
  }
  const double offset = offset_in(errors.points);
  accounts.push_back(
      {"offset",
       fmt::format("{} are {:.4g} too {}", errors.subject(), std::fabs(offset), offset > 0 ? "high" : "low"),
       errors.share([&](const Point& point) { return point.exact + offset; }),
       {{"offset", offset}}});
}

void fit_clamp(const Errors& errors, Accounts& accounts) {
  const auto [low, high] = std::ranges::minmax(errors.points, {}, &Point::got);
  Points held;
  Points cut;
  for (const Point& point : errors.points) (point.errs() ? cut : held).push_back(point);
  if (count_sizes(held) < Errors::kLeastErring || count_sizes(cut) < Errors::kLeastErring) return;
  accounts.push_back(
      {"clamps-early",
       fmt::format("{} are clamped to the range from {:.6g} to {:.6g}", errors.subject(), low.got, high.got),
       errors.share([least = low.got, most = high.got](const Point& point) {
         return std::clamp(point.exact, least, most);
       }),
       {{"least", low.got}, {"most", high.got}}});
}

constexpr int64_t kLeastInLine = 6;

struct LineKind {
  const char* name;
  int64_t (*line_of)(const Point& point, const TensorSpec& spec);
};

constexpr std::array<LineKind, 3> kLineKinds{{
    {"item", [](const Point& point, const TensorSpec&) { return point.at.item; }},
    {"row", [](const Point& point, const TensorSpec& spec) { return point.index / spec.columns(); }},
    {"column", [](const Point& point,
                  const TensorSpec& spec) { return (point.at.item * spec.columns()) + point.at.column; }},
}};

void fit_each_line(const Errors& errors, const LineKind& kind, Accounts& accounts) {
  std::map<int64_t, Points> lines;
  for (const Point& point : errors.points) lines[kind.line_of(point, errors.spec())].push_back(point);
  std::erase_if(lines, [](const auto& line) {
    const Points& points = line.second;
    return std::ranges::count_if(points, [](const Point& point) { return point.exact != 0; }) <
               kLeastInLine ||
           !are_varied(points);
  });
  Points usable;
  for (const auto& [line, points] : lines) usable.insert(usable.end(), points.begin(), points.end());
  if (lines.size() < 2 || 2 * usable.size() < errors.points.size()) return;
  const char* const like_bias = errors.problem.find_input("bias") == nullptr ? "" : ", as from a wrong bias";
  for (const bool is_factor : {true, false}) {
    std::map<int64_t, double> numbers;
    for (const auto& [line, points] : lines)
      numbers[line] = is_factor ? factor_in(points) : offset_in(points);
    const double share = errors.share(
        [&](const Point& point) {
          const double number = numbers.at(kind.line_of(point, errors.spec()));
          return is_factor ? point.exact * number : point.exact + number;
        },
        usable);
    const auto [least, most] = std::ranges::minmax(std::views::values(numbers));
    const char* const what = is_factor ? "factor" : "offset";
    accounts.push_back(
        {fmt::format("wrong-{}s", what),
         fmt::format("{} are right but for one {} in each {}, from {:.4g} to {:.4g}{}", errors.subject(),
                     what, kind.name, least, most, is_factor ? "" : like_bias),
         share,
         {{"least", least}, {"most", most}},
         true});
  }
}

// A quantizer's elements, or a dequantizer's outputs, under the scale of another block.
void fit_each_block(const Errors& errors, Accounts& accounts) {
  if (errors.spec().name != "out" || !errors.problem.attributes.contains("block")) return;
  const Block block = errors.problem.block("block");
  const auto block_of = [&](const Point& point) {
    return block.scale_index(errors.spec(), point.index / errors.spec().columns(), point.at.column);
  };
  std::map<int64_t, Points> blocks;
  for (const Point& point : errors.points) blocks[block_of(point)].push_back(point);
  if (blocks.size() < 2 || errors.points.size() < 6 * blocks.size()) return;
  std::map<int64_t, double> factors;
  for (const auto& [number, points] : blocks) factors[number] = factor_in(points);
  const auto [least, most] = std::ranges::minmax(std::views::values(factors));
  accounts.push_back(
      {"wrong-factors",
       fmt::format("{} are right but for one factor in each block of scales, from {:.4g} to {:.4g}",
                   errors.subject(), least, most),
       errors.share([&](const Point& point) { return point.exact * factors.at(block_of(point)); }),
       {{"least", least}, {"most", most}},
       true});
}

}  // namespace

void fit_lines(const Errors& errors, Accounts& accounts) {
  fit_constant(errors, accounts);
  fit_factor_and_offset(errors, accounts);
  fit_clamp(errors, accounts);
  for (const LineKind& kind : kLineKinds) fit_each_line(errors, kind, accounts);
  fit_each_block(errors, accounts);
}

}  // namespace fpconform
