// The fits in which the outputs are right values in the wrong place.

#include <fmt/format.h>

#include "diagnosis/measure/errors.h"
#include "diagnosis/measure/slips.h"

namespace fpconform {
namespace {

struct MovedAxis {
  const char* name;
  int64_t Position::* coordinate;
  int64_t extent;
};

// Returns the exact value of another place along the axis, or NaN for a place outside the tensor.
double exact_from(const Errors& errors, const Point& point, const MovedAxis& axis, int64_t source) {
  if (source < 0 || source >= axis.extent) return kNan;
  Position at = point.at;
  at.*axis.coordinate = source;
  return errors.exact_at(index_in(errors.spec(), at));
}

// A value is near if it removes seven eighths of the error.
bool is_near(const Point& point, double value) {
  return std::fabs(point.got - value) <= point.slack + (std::fabs(point.error()) / 8);
}

// Most guesses fail on a few outputs, which spares the whole sample.
double share_of_move(const Errors& errors, const Points& erring, const Prediction& predict) {
  const auto near =
      std::ranges::count_if(erring, [&](const Point& point) { return is_near(point, predict(point)); });
  return 2 * near < std::ssize(erring) ? 0 : errors.share(predict);
}

void fit_slips(const Errors& errors, const Points& erring, const MovedAxis& axis, Explanations& fits) {
  for (const Slip& slip : slips_within(axis.extent)) {
    const double share = share_of_move(errors, erring, [&](const Point& point) {
      return exact_from(errors, point, axis, slip.source(point.at.*axis.coordinate));
    });
    if (share > 0)
      fits.push_back({"misplaced",
                      fmt::format("{} are misplaced: {} i holds the right values of {} {}", errors.subject(),
                                  axis.name, axis.name, slip.text),
                      share});
  }
}

// Looks for the source of a few lines, whatever the rule.
void fit_any_order(const Errors& errors, const MovedAxis& axis, Explanations& fits) {
  // The search for one source reads the whole axis, and eight that are found are no chance.
  constexpr size_t kMostLines = 8;
  auto lines = grouped_by(errors.points, [&](const Point& point) { return point.at.*axis.coordinate; });
  std::erase_if(lines, [](const auto& line) {
    return std::ranges::count_if(line.second, &Point::errs) < kLeastWrongOutputs;
  });
  std::map<int64_t, int64_t> sources;
  Points used;
  std::vector<std::string> examples;
  for (const auto& [line, points] :
       spread_over(std::vector<std::pair<int64_t, Points>>(lines.begin(), lines.end()), kMostLines)) {
    int64_t source = 0;
    const auto is_from_source = [&](const Point& point) {
      return is_near(point, exact_from(errors, point, axis, source));
    };
    while (source < axis.extent && !std::ranges::all_of(points, is_from_source)) ++source;
    if (source == axis.extent) return;
    sources[line] = source;
    used.insert(used.end(), points.begin(), points.end());
    if (examples.size() < 4) examples.push_back(fmt::format("{} holds {}", line, source));
  }
  const double share = errors.share(
      [&](const Point& point) {
        return exact_from(errors, point, axis, sources.at(point.at.*axis.coordinate));
      },
      used);
  fits.push_back({"misplaced",
                  fmt::format("{} are the right values of other {}s: {}", errors.subject(), axis.name,
                              join(examples, ", ")),
                  share,
                  {},
                  true});
}

void fit_layouts(const Errors& errors, const Points& erring, Explanations& fits) {
  const int64_t rows = errors.spec().rows();
  const int64_t columns = errors.spec().columns();
  if (rows == 1) return;
  // `source` tells the row and the column from a place in the item's memory.
  const auto add = [&](const std::string& how,
                       const std::function<std::pair<int64_t, int64_t>(int64_t)>& source) {
    const double share = share_of_move(errors, erring, [&](const Point& point) {
      const auto [row, column] = source((point.at.row * columns) + point.at.column);
      // What lies in another layout's padding is not known.
      return row >= rows || column >= columns
                 ? point.got
                 : errors.exact_at(index_in(errors.spec(), {point.at.item, row, column}));
    });
    const auto known = std::ranges::count_if(erring, [&](const Point& point) {
      const auto [row, column] = source((point.at.row * columns) + point.at.column);
      return row < rows && column < columns;
    });
    if (2 * known >= std::ssize(erring) && known >= kLeastWrongOutputs)
      fits.push_back({"misplaced", fmt::format("{} are written {}", errors.subject(), how), share});
  };
  add("transposed", [&](int64_t at) { return std::pair(at % rows, at / rows); });
  for (int64_t multiple = 2; multiple <= 128; multiple *= 2) {
    for (const int64_t stride : {round_up(columns, multiple), columns / multiple * multiple}) {
      if (stride != columns && stride != 0)
        add(fmt::format("with a row stride of {}, not {}", stride, columns),
            [&](int64_t at) { return std::pair(at / stride, at % stride); });
    }
  }
}

}  // namespace

void fit_moves(const Errors& errors, Explanations& fits) {
  Points erring = errors.points;
  std::erase_if(erring, [](const Point& point) { return !point.errs(); });
  constexpr int64_t kProbes = 24;  // So many outputs refute nearly every wrong guess.
  erring = spread_over(erring, kProbes);
  // Outputs that mostly hold one value would be found in many places.
  if (std::ranges::count(erring, erring.front().got, &Point::got) > std::ssize(erring) * 3 / 4) return;
  const TensorSpec& spec = errors.spec();
  for (const MovedAxis& axis :
       {MovedAxis{"item", &Position::item, spec.matrices()},
        {"row", &Position::row, spec.rows()},
        {spec.shape.size() == 1 ? "element" : "column", &Position::column, spec.columns()}}) {
    fit_slips(errors, erring, axis, fits);
    if (axis.extent > 1) fit_any_order(errors, axis, fits);
  }
  fit_layouts(errors, erring, fits);
}

}  // namespace fpconform
