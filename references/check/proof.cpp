#include "references/check/proof.h"

#include <atomic>

#include "framework/parallel.h"
#include "references/check/run_check.h"
#include "references/check/sharp.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// A tile whose rows or columns stand for classes of equal ones. This object spreads what the reference says
// of each class of columns over all columns, and remembers the current row for the rows that equal it.
class RepeatedExpectations final : public Expectations {
 public:
  RepeatedExpectations(std::unique_ptr<Expectations> of_classes, const OutputTile& tile)
      : of_classes_(std::move(of_classes)),
        class_of_column_(tile.class_of_column),
        known_(tile.region.columns.size()) {}

  Expectation expect(int64_t i, int64_t j) override {
    const int64_t column = class_of_column_.empty() ? j : class_of_column_[j];
    Known& known = known_[column];
    if (known.row != i) known = {i, of_classes_->expect(i, column)};
    return known.expected;
  }

  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    if (class_of_column_.empty()) return of_classes_->bracket(i, first, count, brackets);
    const int64_t classes = std::ssize(known_);
    by_class_.resize(static_cast<size_t>(ceil_div(classes, kRun)));
    for (int64_t left = 0; bracketed_row_ != i && left < classes; left += kRun) {
      if (!of_classes_->bracket(i, left, std::min(kRun, classes - left), by_class_[left / kRun]))
        return false;
    }
    bracketed_row_ = i;
    for (int64_t at = 0; at < count; ++at)
      brackets.copy(at, by_class_[class_of_column_[first + at] / kRun], class_of_column_[first + at] % kRun);
    return true;
  }

  void spot_check() override { of_classes_->spot_check(); }

 private:
  struct Known {
    int64_t row = -1;
    Expectation expected;
  };

  std::unique_ptr<Expectations> of_classes_;
  const std::vector<int16_t>& class_of_column_;
  std::vector<Known> known_;
  int64_t bracketed_row_ = -1;
  std::vector<Brackets> by_class_;
};

// A tile with its expectations.
class OpenTile {
 public:
  OpenTile(const OutputReference& reference, const OutputTile& tile, const Needs& needs)
      : reference_(reference), tile_(tile), expected_(reference.expect(tile.matrix, tile.region, needs)) {
    if (tile.has_classes()) expected_ = std::make_unique<RepeatedExpectations>(std::move(expected_), tile);
  }

  Expectations& expected() const { return *expected_; }

  // One spot check for each matrix is enough.
  void spot_check_if_first() const {
    if (tile_.region.rows.front() == 0 && tile_.region.columns.front() == 0) expected_->spot_check();
  }

  void check(OutputCheck& check) const {
    RunCheck runs(check, reference_.zero_sign);
    for (int64_t i = 0; i < tile_.region.height() && !check.is_settled(); ++i) {
      const int64_t first = start_of(tile_.region.rows[i]);
      const Strength before = check.strength();
      runs.check_row(*expected_, i, first, width());
      const Strength of_row = check.strength().since(before);
      for (const int64_t equal_row : rows_equal_to(i)) {
        if (!check.passes_as_copy(start_of(equal_row), first, width(), of_row))
          runs.check_row(*expected_, i, start_of(equal_row), width());
      }
    }
    check.end_tile(tile_.matrix);
  }

  void for_each_expectation(const std::function<void(int64_t, const Expectation&)>& visit) const {
    spot_check_if_first();
    for (int64_t i = 0; i < tile_.region.height(); ++i) {
      InterruptionCheck::run();
      for (int64_t j = 0; j < width(); ++j) {
        const Expectation expected = expected_->expect(i, j);
        visit(start_of(tile_.region.rows[i]) + j, expected);
        for (const int64_t equal_row : rows_equal_to(i)) visit(start_of(equal_row) + j, expected);
      }
    }
  }

 private:
  int64_t width() const {
    return tile_.class_of_column.empty() ? tile_.region.width() : std::ssize(tile_.class_of_column);
  }
  int64_t start_of(int64_t row) const {
    return reference_.index_of(tile_.matrix, row, tile_.region.columns.front());
  }
  std::span<const int64_t> rows_equal_to(int64_t i) const {
    return tile_.equal_rows.empty() ? std::span<const int64_t>() : tile_.equal_rows[i];
  }

  const OutputReference& reference_;
  const OutputTile& tile_;
  std::unique_ptr<Expectations> expected_;
};

// A task is the tiles that one thread takes at a time.
using Task = std::vector<OutputTile>;

// Hands the tiles over in batches that keep every core busy, until `take` returns false. The first batch has
// only one task if `starts_small`.
void for_each_batch(const OutputReference& reference, bool starts_small,
                    const std::function<bool(std::span<const Task> batch)>& take) {
  const int64_t full_size = 8 * thread_count();
  int64_t size = starts_small ? 1 : full_size;
  std::vector<Task> batch;
  reference.for_each_tile([&](OutputTile tile) {
    if (batch.empty() || std::ssize(batch.back()) == reference.tiles_per_task) batch.emplace_back();
    batch.back().push_back(std::move(tile));
    if (std::ssize(batch) < size || std::ssize(batch.back()) < reference.tiles_per_task) return true;
    size = full_size;
    return take(std::exchange(batch, {}));
  });
  if (!batch.empty()) take(batch);
}

class Proof {
 public:
  Proof(const OutputReference& reference, const Output& got, const CheckOptions& options, SharpTests* sharp)
      : reference_(reference), options_(options), sharp_(sharp), check_(got, reference.encoding, options) {}

  Verdict run() && {
    // The first task mostly holds the first wrong output, if there is one.
    for_each_batch(reference_, options_.stops_at_first_wrong, [&](std::span<const Task> batch) {
      check_batch(batch);
      return !check_.is_settled();
    });
    return check_.finish(reference_.matrix_noun);
  }

 private:
  using Blocks = std::vector<SuspectSearch::Block>;

  void check_batch(std::span<const Task> batch) {
    for (const Task& task : batch) {
      for (const OutputTile& tile : task) {
        if (gives_estimates(tile)) sharp_->start_search(tile.matrix);
      }
    }
    std::vector<Blocks> blocks(batch.size());
    check_.in_parallel_parts(std::ssize(batch), [&](int64_t number, OutputCheck& part) {
      for (const OutputTile& tile : batch[number]) {
        if (!part.is_settled()) check_tile(tile, part, blocks[number]);
      }
    });
    // The order is fixed, so that the sums over the blocks do not depend on the threads.
    for (const Blocks& of_task : blocks) {
      for (const SuspectSearch::Block& block : of_task) block.join();
    }
  }

  void check_tile(const OutputTile& tile, OutputCheck& part, Blocks& blocks) {
    const OpenTile open(reference_, tile,
                        {.brackets = RunCheck::can_settle(part),
                         .estimates = gives_estimates(tile),
                         .every_set = options_.ignored != nullptr});
    if (!options_.stops_at_first_wrong) open.spot_check_if_first();
    open.check(part);
    if (part.has_failed()) has_failed_ = true;
    if (!gives_estimates(tile)) return;
    SuspectSearch::Block block(sharp_->search_of(tile.matrix), tile.region);
    if (open.expected().estimate_roughly(std::bind_front(&SuspectSearch::Block::take_if_calm, &block))) {
      blocks.push_back(block);
      return;
    }
    open.expected().estimate([&](const Estimator& estimator) {
      blocks.emplace_back(sharp_->search_of(tile.matrix), tile.region).take_all(estimator);
    });
  }

  // The sharp tests do not run after a failure, so it ends the search for their suspects.
  bool gives_estimates(const OutputTile& tile) const {
    return sharp_ != nullptr && !has_failed_ && !tile.has_classes();
  }

  const OutputReference& reference_;
  const CheckOptions& options_;
  SharpTests* sharp_;
  OutputCheck check_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace

Verdict prove(const OutputReference& reference, const Output& got, const CheckOptions& options,
              SharpTests* sharp) {
  return Proof(reference, got, options, sharp).run();
}

Verdict glance(const OutputReference& reference, const Output& got, const CheckOptions& options) {
  constexpr int64_t kNeighbours = 8;
  const int64_t row = options.likely_wrong / reference.columns;
  const int64_t left = options.likely_wrong % reference.columns;
  const int64_t count =
      std::min({kNeighbours, reference.columns - left, reference.spec.size() - options.likely_wrong});
  const OutputTile tile{row / reference.rows, {{row % reference.rows}, rows_between(left, left + count)}};
  OutputCheck check(got, reference.encoding, options);
  OpenTile(reference, tile, {.every_set = true, .is_glance = true}).check(check);
  return check.finish();
}

void for_each_expectation(const OutputReference& reference,
                          const std::function<void(int64_t, const Expectation&)>& visit) {
  for_each_batch(reference, false, [&](std::span<const Task> batch) {
    in_parallel(std::ssize(batch), [&](int64_t number) {
      for (const OutputTile& tile : batch[number])
        OpenTile(reference, tile, {.every_set = true}).for_each_expectation(visit);
    });
    return true;
  });
}

void store_exact_values(const OutputReference& reference, Tensor& out) {
  for_each_expectation(reference, [&](int64_t index, const Expectation& expected) {
    out.set_code(index, rounded_code(expected.exact, reference.encoding));
  });
}

}  // namespace fpconform
