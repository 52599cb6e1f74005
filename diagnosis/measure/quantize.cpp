// Accounts of a quantizer's wrong scales in terms of the elements that its maximum has seen.

#include <fmt/format.h>

#include <set>

#include "diagnosis/measure/errors.h"
#include "operations/operation.h"
#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

class ScaleFits {
 public:
  ScaleFits(const Errors& errors, Accounts& accounts)
      : errors_(errors),
        accounts_(accounts),
        x_(find_operation(errors.problem.op).quantized_values(errors.problem)),
        block_(errors.problem.block("block")),
        rule_(parse<ScaleRule>("scale_rule", errors.problem.attribute("scale_rule"))),
        points_(spread_over(errors.points,
                            std::clamp<int64_t>((1 << 17) / (block_.rows * block_.columns), 16, 256))) {}

  void run() {
    add("is taken without the absolute value", [](double value, int64_t, int64_t) { return value; });
    for (const bool along_rows : {false, true}) {
      const int64_t extent = along_rows ? block_.rows : block_.columns;
      std::set<int64_t> ends;
      for (int64_t tile = 1; tile < extent; tile *= 2) ends.insert({tile, (extent - 1) / tile * tile});
      for (const int64_t end : ends) {
        add(fmt::format("misses the last {} of its block's {} {}", extent - end, extent,
                        along_rows ? "rows" : "columns"),
            [=](double value, int64_t row, int64_t column) {
              return (along_rows ? row : column) < end ? std::fabs(value) : 0;
            });
      }
    }
  }

 private:
  // What the maximum makes of an element, at its place within the block.
  using Seen = std::function<double(double value, int64_t row, int64_t column)>;

  double scale_with(const Point& point, const Seen& seen) const {
    const TensorSpec& spec = x_.spec();
    const Position corner{point.at.item, point.at.row * block_.rows, point.at.column * block_.columns};
    double largest = 0;
    double largest_seen = 0;
    for (int64_t row = 0; row < std::min(block_.rows, spec.rows() - corner.row); ++row) {
      for (int64_t column = 0; column < std::min(block_.columns, spec.columns() - corner.column); ++column) {
        const double value = x_.value(index_in(spec, corner) + (row * spec.columns()) + column);
        largest = std::max(largest, std::fabs(value));
        largest_seen = std::max(largest_seen, seen(value, row, column));
      }
    }
    if (!std::isfinite(largest)) return kNan;
    if (rule_ == ScaleRule::amax) return largest == 0 ? point.exact : point.exact * largest_seen / largest;
    return power_of_two(mx_scale_exponent(largest_seen, *errors_.problem.out_encoding().format, rule_));
  }

  void add(const std::string& what, const Seen& seen) {
    accounts_.push_back(
        {"maximum-of-some", fmt::format("the maximum for a scale{} {}", errors_.area.phrase(), what),
         errors_.share([&](const Point& point) { return scale_with(point, seen); }, points_)});
  }

  const Errors& errors_;
  Accounts& accounts_;
  Tensor x_;  // in the order of out
  Block block_;
  ScaleRule rule_;
  Points points_;
};

}  // namespace

void fit_quantize(const Errors& errors, Accounts& accounts) {
  if (errors.spec().name == "scale" && errors.problem.attribute("scale_rule") != name_of(ScaleRule::range))
    ScaleFits(errors, accounts).run();
}

}  // namespace fpconform
