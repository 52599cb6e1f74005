#include "references/matmul/fast/tiling.h"

#include "framework/parallel.h"
#include "references/matmul/fast/row_classes.h"
#include "references/matmul/fast/tile_expectations.h"

namespace fpconform {
namespace {

// The sums of a tile of this side stay in a core's cache, and repay packing its rows.
constexpr int64_t kLongestSide = 768;

// The rows of one operand, or the first row of each class of equal ones.
struct DistinctRows {
  DistinctRows(const StoredOperand& operand, int64_t most_classes)
      : classes(classes_of(operand, most_classes)),
        count(classes.empty() ? operand.rows() : std::ssize(classes)) {}

  Rows between(int64_t first, int64_t end) const {
    Rows rows = rows_between(first, std::min(end, count));
    for (int64_t& row : rows) row = classes.empty() ? row : classes[row].front();
    return rows;
  }

  RowClasses classes;
  int64_t count;
};

}  // namespace

bool visit_tiles(const MatmulItem& item, int64_t matrix, bool may_join, const TileVisit& visit) {
  const int64_t m = item.stored_a().rows();
  const int64_t n = item.stored_b().rows();
  // Classes must save at least half of the work, and one tile must hold all those of columns. An addend tells
  // equal rows apart.
  const bool joins = may_join && !item.has_addends();
  const DistinctRows rows(item.stored_a(), joins ? m / 2 : 0);
  const DistinctRows columns(item.stored_b(), joins ? std::min(n / 2, kLongestSide) : 0);

  // There are to be enough tiles for a few cores, while each is worth a thread.
  int64_t down = ceil_div(rows.count, kLongestSide);
  int64_t across = ceil_div(columns.count, kLongestSide);
  const int64_t work = ((rows.count + 64) * (columns.count + 64) * item.depth()) + (16 * m * n);
  while (down * across < std::min<int64_t>(work >> 24, 4))
    (columns.classes.empty() && columns.count / across > rows.count / down ? across : down) *= 2;
  // These multiples make whole panels for the products, and whole tiles for the sharp tests.
  const int64_t height = round_up(ceil_div(rows.count, down), 96);
  const int64_t width = round_up(ceil_div(columns.count, across), 64);

  std::vector<int16_t> class_of_column(columns.classes.empty() ? 0 : static_cast<size_t>(n));
  for (int64_t j = 0; j < std::ssize(columns.classes); ++j) {
    for (const int64_t column : columns.classes[j]) class_of_column[column] = static_cast<int16_t>(j);
  }
  for (int64_t top = 0; top < rows.count; top += height) {
    std::vector<Rows> equal_rows;
    for (int64_t i = top; i < std::min(top + height, std::ssize(rows.classes)); ++i)
      equal_rows.emplace_back(rows.classes[i].begin() + 1, rows.classes[i].end());
    for (int64_t left = 0; left < columns.count; left += width) {
      if (!visit({matrix,
                  {rows.between(top, top + height), columns.between(left, left + width)},
                  equal_rows,
                  class_of_column}))
        return false;
    }
  }
  return true;
}

void for_each_decoded_tile(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit) {
  const int64_t m = item.stored_a().rows();
  const int64_t n = item.stored_b().rows();
  const int64_t side =
      std::min(most_decoded_rows(item), std::max<int64_t>(round_up(std::max(m, n) / 2, 16), 16));
  const int64_t across = ceil_div(n, side);
  in_parallel(ceil_div(m, side) * across, [&](int64_t tile) {
    const int64_t i = tile / across * side;
    const int64_t j = tile % across * side;
    visit({item, rows_between(i, std::min(m, i + side)), rows_between(j, std::min(n, j + side))});
  });
}

}  // namespace fpconform
