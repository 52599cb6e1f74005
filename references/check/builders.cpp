#include "references/check/builders.h"

namespace fpconform {
namespace {

class PointwiseExpectations final : public Expectations {
 public:
  PointwiseExpectations(const PointwiseRules& rules, int64_t row_length, const Region& region)
      : rules_(rules),
        row_length_(row_length),
        first_((region.rows.front() * row_length) + region.columns.front()) {}

  Expectation expect(int64_t i, int64_t j) override { return rules_.expect(index_of(i, j)); }
  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    return rules_.bracket && rules_.bracket(index_of(i, first), count, brackets);
  }
  std::optional<Extremes> extremes(int64_t i, int64_t first, int64_t count) override {
    return rules_.extremes ? rules_.extremes(index_of(i, first), count) : std::nullopt;
  }

 private:
  int64_t index_of(int64_t i, int64_t j) const { return first_ + (i * row_length_) + j; }

  const PointwiseRules& rules_;
  int64_t row_length_;
  int64_t first_;
};

class AnyExpectations final : public Expectations {
 public:
  explicit AnyExpectations(std::vector<std::unique_ptr<Expectations>> alternatives)
      : alternatives_(std::move(alternatives)) {}

  Expectation expect(int64_t i, int64_t j) override {
    Expectation expected = alternatives_.front()->expect(i, j);
    for (const auto& other : others()) expected = expected.or_else(other->expect(i, j));
    return expected;
  }

  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    if (!alternatives_.front()->bracket(i, first, count, brackets)) return false;
    for (const auto& other : others()) {
      if (!other->bracket(i, first, count, other_brackets_)) return false;
      brackets.widen(other_brackets_, count);
    }
    return true;
  }

  void spot_check() override { alternatives_.front()->spot_check(); }

 private:
  std::span<const std::unique_ptr<Expectations>> others() const {
    return std::span(alternatives_).subspan(1);
  }

  std::vector<std::unique_ptr<Expectations>> alternatives_;
  Brackets other_brackets_;
};

}  // namespace

void cut_into_tiles(OutputReference& reference, int64_t height, int64_t width) {
  reference.for_each_tile = [height, width, rows = reference.rows, columns = reference.columns,
                             size = reference.spec.size()](const TileVisit& visit) {
    // Rows count on through the matrices here. The size need not be a multiple of the row's length, and a
    // short last row gets tiles of its own.
    for (int64_t top = 0, end = 0; top * columns < size; top = end) {
      const int64_t matrix = top / rows;
      const int64_t length = std::min(columns, size - (top * columns));
      end = std::max(top + 1, std::min({top + height, (matrix + 1) * rows, size / columns}));
      for (int64_t left = 0; left < length; left += width) {
        if (!visit({matrix,
                    {rows_between(top - (matrix * rows), end - (matrix * rows)),
                     rows_between(left, std::min(length, left + width))}}))
          return;
      }
    }
  };
}

OutputReference pointwise(const TensorSpec& spec, const Encoding& encoding, PointwiseRules rules) {
  // Rows of this length make long runs for the vector code, whatever the shape is.
  constexpr int64_t kRowLength = 1 << 13;
  OutputReference reference(spec, encoding);
  if (!rules.keeps_rows) reference.columns = std::min(kRowLength, spec.size());
  reference.rows = ceil_div(spec.size(), reference.columns);
  // A region lists its rows and columns, so a long side would cost more memory than its outputs do.
  constexpr int64_t kLongestSide = 1 << 15;
  cut_into_tiles(reference, std::min(kLongestSide, ceil_div(rules.outputs_per_tile, reference.columns)),
                 std::min(kLongestSide, rules.outputs_per_tile));
  reference.describe = std::move(rules.describe);
  reference.expect = [rules = std::move(rules), length = reference.columns](int64_t, const Region& region,
                                                                            const Needs&) {
    return std::make_unique<PointwiseExpectations>(rules, length, region);
  };
  return reference;
}

OutputReference any_of(std::vector<OutputReference> alternatives) {
  OutputReference any = alternatives.front();
  any.has_cheap_estimates = false;
  if (alternatives.size() == 1) return any;
  const auto all = std::make_shared<const std::vector<OutputReference>>(std::move(alternatives));
  any.expect = [all](int64_t matrix, const Region& region, const Needs& needs) {
    std::vector<std::unique_ptr<Expectations>> each;
    for (const OutputReference& alternative : *all) each.push_back(alternative.expect(matrix, region, needs));
    return std::make_unique<AnyExpectations>(std::move(each));
  };
  if (!any.replays) return any;
  any.replays = [all] {
    std::vector<ReplayableMatrices> each;
    for (const OutputReference& alternative : *all)
      std::ranges::move(alternative.replays(), std::back_inserter(each));
    return each;
  };
  return any;
}

}  // namespace fpconform
