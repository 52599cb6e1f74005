#include "references/matmul/fast/tiling.h"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <stdexcept>

#include "framework/parallel.h"
#include "references/matmul/definition.h"
#include "references/matmul/fast/row_classes.h"
#include "references/matmul/fast/tile_brackets.h"
#include "references/matmul/fast/tile_estimates.h"
#include "references/matmul/fast/tile_expectations.h"

namespace fpconform {
namespace {

constexpr int64_t kLongestSide = 768;

// How an item is cut into tiles. That depends on the item alone, so every machine gives the same examples.
class Tiling {
 public:
  Tiling(const MatmulItem& item, bool may_join)
      : all_columns_(item.stored_b().rows()),
        row_classes_(classes_of(item.stored_a(), may_join ? item.stored_a().rows() / 2 : 0)),
        column_classes_(classes_of(item.stored_b(), may_join ? std::min(all_columns_ / 2, kLongestSide) : 0)),
        rows_(row_classes_.empty() ? item.stored_a().rows() : std::ssize(row_classes_)),
        columns_(column_classes_.empty() ? all_columns_ : std::ssize(column_classes_)) {
    int64_t down = ceil_div(rows_, kLongestSide);
    int64_t across = ceil_div(columns_, kLongestSide);
    // Enough tiles for a few cores, while each is worth a thread.
    const int64_t work =
        ((rows_ + 64) * (columns_ + 64) * item.depth()) + (16 * item.stored_a().rows() * all_columns_);
    while (down * across < std::min<int64_t>(work >> 24, 4))
      (column_classes_.empty() && columns_ / across > rows_ / down ? across : down) *= 2;
    // Whole panels, and whole tiles of the sharp tests.
    height_ = round_up(ceil_div(rows_, down), 96);
    width_ = round_up(ceil_div(columns_, across), 64);
    class_of_column_.resize(column_classes_.empty() ? 0 : static_cast<size_t>(all_columns_));
    for (int64_t j = 0; j < std::ssize(column_classes_); ++j) {
      for (const int64_t column : column_classes_[j]) class_of_column_[column] = static_cast<int16_t>(j);
    }
  }

  int64_t tiles() const { return ceil_div(rows_, height_) * across(); }
  bool joins_rows() const { return !row_classes_.empty(); }
  bool joins_columns() const { return !column_classes_.empty(); }
  // The first of each class.
  Rows rows_of(int64_t tile) const { return firsts(row_classes_, top_of(tile), height_, rows_); }
  Rows columns_of(int64_t tile) const {
    return firsts(column_classes_, tile % across() * width_, width_, columns_);
  }
  // The other rows in the class of a tile's row i.
  std::span<const int64_t> duplicates_of(int64_t tile, int64_t i) const {
    return joins_rows() ? std::span(row_classes_[top_of(tile) + i]).subspan(1) : std::span<const int64_t>();
  }
  // A tile has all classes of columns, if there are any.
  const std::vector<int16_t>& class_of_column() const { return class_of_column_; }

 private:
  int64_t across() const { return ceil_div(columns_, width_); }
  int64_t top_of(int64_t tile) const { return tile / across() * height_; }

  static Rows firsts(const RowClasses& classes, int64_t first, int64_t count, int64_t end) {
    Rows rows = rows_between(first, std::min(first + count, end));
    for (int64_t& row : rows) row = classes.empty() ? row : classes[row].front();
    return rows;
  }

  int64_t all_columns_;
  RowClasses row_classes_;
  RowClasses column_classes_;
  std::vector<int16_t> class_of_column_;
  int64_t rows_;
  int64_t columns_;
  int64_t height_;
  int64_t width_;
};

// Tiles side by side have the same rows of A, and those above each other the same of B.
class SharedScans {
 public:
  Tile tile(const MatmulItem& item, const Rows& rows, const Rows& columns) {
    return {item, rows, columns, of(item.stored_a(), rows, item.bound()),
            of(item.stored_b(), columns, item.bound())};
  }

 private:
  static constexpr size_t kMostKept = 128;

  ScannedRows of(const StoredOperand& operand, const Rows& rows, const SumBound& bound) {
    const std::pair key(&operand, rows.front());
    std::unique_lock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    lock.unlock();
    ScannedRows facts = scan_rows(operand, rows, bound, Scan::full);
    lock.lock();
    if (known_.size() == kMostKept) known_.clear();
    return known_[key] = std::move(facts);
  }

  std::mutex mutex_;
  std::map<std::pair<const StoredOperand*, int64_t>, ScannedRows> known_;
};

// One tile in one of the ways.
struct TileWay {
  explicit TileWay(Tile own) : tile(std::move(own)), expected(tile) {}

  Tile tile;
  TileExpectations expected;
  std::optional<TileBrackets> bracketer;
};

class TileJudge {
 public:
  TileJudge(std::span<const MatmulItem> ways, const MatmulItem& shown, const Tiling& tiling, int64_t number,
            OutputCheck& check, SharedScans& scans, Squares squares)
      : shown_(shown), tiling_(tiling), number_(number), check_(check), runs_(check, ZeroSign::either) {
    const Rows rows = tiling.rows_of(number);
    const Rows columns = tiling.columns_of(number);
    const bool is_bulk = RunCheck::can_settle(check.output(), check.encoding()) &&
                         std::ranges::all_of(ways, can_bracket) &&
                         BulkSums::repays(std::ssize(rows), std::ssize(columns), ways.front().depth());
    for (const MatmulItem& item : ways) {
      TileWay& way = ways_.emplace_back(is_bulk ? scans.tile(item, rows, columns)
                                                : Tile(item, rows, columns, Scan::quick));
      if (is_bulk) way.bracketer.emplace(way.tile, squares);
    }
    known_.resize(static_cast<size_t>(tile().width()));
  }

  void judge() {
    if (number_ == 0 && !check_.output().needs_only_first_wrong) spot_check();
    for (int64_t i = 0; i < tile().height() && !check_.is_settled(); ++i) judge_class(i);
  }

  void search_for_suspects(SuspectSearch::Block& block) const {
    const std::optional<TileBrackets>& bracketer = ways_.front().bracketer;
    TileEstimates estimates(tile(), bracketer ? &bracketer->sums() : nullptr);
    block.take_all([&](int64_t i, int64_t first, int64_t count) -> auto& {
      return estimates.estimate(i, first, count);
    });
  }

 private:
  const Tile& tile() const { return ways_.front().tile; }

  void bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) {
    for (TileWay& way : ways_) {
      const bool is_first = &way == &ways_.front();
      if (way.bracketer) way.bracketer->bracket(i, first, count, is_first ? brackets : other_way_);
      if (!is_first) brackets.widen(other_way_, count);
    }
  }

  Expectation expect(int64_t i, int64_t j) {
    auto& [row, expected] = known_[j];
    if (std::exchange(row, i + 1) == i + 1) return expected;
    for (TileWay& way : ways_)
      expected =
          &way == &ways_.front() ? way.expected.expect(i, j) : expected.or_else(way.expected.expect(i, j));
    return expected;
  }

  void judge_class(int64_t i) {
    const std::vector<int16_t>& classes = tiling_.class_of_column();
    const int64_t left = tile().columns.front();
    const int64_t count = classes.empty() ? tile().width() : std::ssize(classes);
    int64_t row = tile().rows[i];
    RunCheck::Source source{
        .expect = [&](int64_t at) { return expect(i, classes.empty() ? at : classes[at]); },
        .describe = [&](int64_t at) { return MatmulTerms(shown_, {row}, {left + at}).describe(0, 0); }};
    if (ways_.front().bracketer && classes.empty()) {
      source.bracket = [&](int64_t first, int64_t length, Brackets& all) { bracket(i, first, length, all); };
    } else if (ways_.front().bracketer) {
      by_class_.resize(static_cast<size_t>(ceil_div(tile().width(), kRun)));
      for (int64_t first = 0; first < tile().width(); first += kRun)
        bracket(i, first, std::min(kRun, tile().width() - first), by_class_[first / kRun]);
      source.bracket = [&](int64_t first, int64_t length, Brackets& all) {
        for (int64_t at = 0; at < length; ++at)
          all.copy(at, by_class_[classes[first + at] / kRun], classes[first + at] % kRun);
      };
    }
    const Strength before = check_.meter().strength();
    runs_.judge(shown_.output_index(row, left), count, source);
    const Strength own = check_.meter().strength().since(before);

    const Output& out = check_.output();
    const int64_t width = out.tensor.format().bytes();
    const auto codes_of = [&](int64_t which) {
      return &out.tensor.bytes()[shown_.output_index(which, left) * width];
    };
    for (const int64_t duplicate : tiling_.duplicates_of(number_, i)) {
      row = duplicate;
      if (!check_.has_failed() && out.unwritten.empty() &&
          std::memcmp(codes_of(duplicate), codes_of(tile().rows[i]), count * width) == 0) {
        check_.meter().add(own);
      } else {
        runs_.judge(shown_.output_index(duplicate, left), count, source);
      }
    }
  }

  // A verdict must not rest on a product that a compiler or a processor got wrong.
  void spot_check() {
    std::optional<TileBrackets>& bracketer = ways_.front().bracketer;
    if (!bracketer) return;
    const int64_t i = tile().height() - 1;
    const int64_t j = tile().width() / 2;
    Brackets& own = other_way_;
    bracketer->bracket(i, j, 1, own);
    if (!std::isfinite(own.exact[0]) || own.may_overflow) return;
    // For few long sums the definition would take most of the time.
    const bool is_dear = tile().item.depth() > std::max<int64_t>(256, tile().height() * tile().width() / 16);
    const Expectation due =
        is_dear ? TileExpectations(tile()).expect(i, j)
                : define_matmul_output({tile().item, {tile().rows[i]}, {tile().columns[j]}}, 0, 0);
    const auto set_of = [&](double low, double high) {
      return low > high
                 ? Acceptance{}
                 : accept_between(low, high, check_.encoding()).with_either_zero(*check_.encoding().format);
    };
    const Acceptance outer = set_of(own.outer_low[0], own.outer_high[0]);
    if ((due.set | set_of(own.inner_low[0], own.inner_high[0])) != due.set || (due.set | outer) != outer)
      throw std::logic_error("the f32 matmul reference disagrees with the exact one");
  }

  const MatmulItem& shown_;
  const Tiling& tiling_;
  int64_t number_;
  OutputCheck& check_;
  RunCheck runs_;
  std::deque<TileWay> ways_;
  Brackets other_way_;
  std::vector<Brackets> by_class_;
  std::vector<std::pair<int64_t, Expectation>> known_;  // of each column, with its row counted from 1
};

}  // namespace

std::optional<Suspects> judge_in_tiles(std::span<const MatmulItem> ways, const MatmulItem& shown,
                                       OutputCheck& check,
                                       const std::function<SuspectSearch()>& start_suspect_search) {
  const Tiling tiling(ways.front(), ways.size() == 1 && !shown.has_addends());
  std::optional<SuspectSearch> sharp;
  if (start_suspect_search && check.encoding().rounding == Rounding::nearest_even && !tiling.joins_rows() &&
      !tiling.joins_columns() && !check.has_failed())
    sharp.emplace(start_suspect_search());
  std::vector<std::optional<SuspectSearch::Block>> blocks(static_cast<size_t>(tiling.tiles()));
  std::atomic<bool> is_searching = sharp.has_value();
  SharedScans scans;
  check.in_parts(
      tiling.tiles(),
      [&](int64_t number, OutputCheck& part) {
        TileJudge judge(ways, shown, tiling, number, part, scans,
                        is_searching ? Squares::wanted : Squares::unwanted);
        judge.judge();
        if (part.has_failed()) is_searching = false;
        if (sharp && is_searching)
          judge.search_for_suspects(
              blocks[number].emplace(*sharp, Region{tiling.rows_of(number), tiling.columns_of(number)}));
      },
      [&](int64_t number) {
        const std::optional<SuspectSearch::Block> block = std::exchange(blocks[number], std::nullopt);
        if (sharp && block) sharp->join(*block);
      });
  return sharp && is_searching ? std::optional(sharp->finish()) : std::nullopt;
}

void for_each_piece(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit) {
  const int64_t m = item.stored_a().rows();
  const int64_t n = item.stored_b().rows();
  const int64_t side =
      std::min(most_decoded_rows(item), std::max<int64_t>(round_up(std::max(m, n) / 2, 16), 16));
  const int64_t across = ceil_div(n, side);
  in_parallel(ceil_div(m, side) * across, [&](int64_t piece) {
    const int64_t i = piece / across * side;
    const int64_t j = piece % across * side;
    visit({item, rows_between(i, std::min(m, i + side)), rows_between(j, std::min(n, j + side))});
  });
}

}  // namespace fpconform
