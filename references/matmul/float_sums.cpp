#include "references/matmul/float_sums.h"

#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>

#include "references/matmul/definition.h"
#include "references/matmul/fast/tile_brackets.h"
#include "references/matmul/fast/tile_estimates.h"
#include "references/matmul/fast/tile_expectations.h"
#include "references/matmul/fast/tiling.h"
#include "references/matmul/replay.h"

namespace fpconform {
namespace {

// Keeps the last few things that several threads have made, so that neighbouring tiles can share them.
template <class Key, class Value>
class RecentValues {
 public:
  template <class Make>
  Value get(const Key& key, Make make) {
    constexpr size_t kMostKept = 128;
    std::unique_lock lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    lock.unlock();
    Value value = make();
    lock.lock();
    if (known_.size() == kMostKept) known_.clear();
    return known_[key] = std::move(value);
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> known_;
};

// Returns the problem that a unit sees which flushes subnormal elements. The bound covers a flushed c.
std::optional<Problem> as_flushed(const Problem& problem, const Accumulator& unit) {
  if (!unit.flushes_inputs()) return std::nullopt;
  Problem flushed = problem;
  for (const char* name : {"a", "b"}) {
    Tensor& operand = flushed.input(name);
    const Format& format = operand.format();
    for (int64_t i = 0; format.is_signed_float() && i < operand.size(); ++i) {
      if (std::fabs(operand.value(i)) < power_of_two(format.min_exponent())) operand.set_code(i, 0);
    }
  }
  return flushed;
}

// What the tiles of one matmul share.
class FloatMatmul {
 public:
  FloatMatmul(const Problem& problem, Declaration declaration)
      : flushed_(declaration.sums == SumCheck::bit_exact ? std::nullopt
                                                         : as_flushed(problem, *declaration.accumulator)),
        problem_(flushed_ ? *flushed_ : problem),
        declaration_(std::move(declaration)) {}

  ReplayableMatrices replays() const { return replayable_matmul(problem_, declaration_); }

  std::shared_ptr<const MatmulItem> item(int64_t matrix) {
    return items_.get(matrix, [&] { return std::make_shared<MatmulItem>(problem_, matrix, declaration_); });
  }

  // Tiles side by side have the same rows of A, and those above each other the same rows of B.
  Tile scanned_tile(const MatmulItem& item, int64_t matrix, const Region& region) {
    const auto scan = [&](char name, const StoredOperand& operand, const Rows& rows) {
      return scans_.get({matrix, name, rows.front()},
                        [&] { return scan_rows(operand, rows, item.bound(), Scan::full); });
    };
    return {item, region.rows, region.columns, scan('a', item.stored_a(), region.rows),
            scan('b', item.stored_b(), region.columns)};
  }

 private:
  std::optional<Problem> flushed_;
  const Problem& problem_;
  Declaration declaration_;
  RecentValues<int64_t, std::shared_ptr<const MatmulItem>> items_;
  RecentValues<std::tuple<int64_t, char, int64_t>, ScannedRows> scans_;
};

class FloatSumExpectations final : public Expectations {
 public:
  FloatSumExpectations(FloatMatmul& matmul, int64_t matrix, const Region& region, const Needs& needs,
                       SumMethod method)
      : item_(matmul.item(matrix)),
        is_dense_(method == SumMethod::dense || needs.every_set),
        has_brackets_(needs.brackets && !is_dense_ && can_bracket(*item_) &&
                      BulkSums::repays(region.height(), region.width(), item_->depth())),
        tile_(has_brackets_ ? matmul.scanned_tile(*item_, matrix, region)
                            : Tile(*item_, region.rows, region.columns, Scan::quick)),
        sets_(tile_, is_dense_ ? Demand::all : Demand::some) {
    if (has_brackets_) brackets_ = std::make_unique<TileBrackets>(tile_);
  }

  Expectation expect(int64_t i, int64_t j) override { return sets_.expect(i, j); }

  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    if (has_brackets_) brackets_->bracket(i, first, count, brackets);
    return has_brackets_;
  }

  bool narrow(int64_t at, Brackets& brackets) override { return brackets_->narrow(at, brackets); }

  bool estimate_roughly(const RoughUse& use) override {
    if (!has_brackets_) return false;
    TileEstimates rough(tile_, &brackets_->sums());
    TileEstimates exact(tile_, nullptr);
    return use(rough.estimator(), exact.estimator());
  }

  void estimate(const std::function<void(const Estimator&)>& use) override {
    if (has_brackets_) brackets_->sums().add_squares(tile_);
    TileEstimates estimates(tile_, has_brackets_ ? &brackets_->sums() : nullptr);
    use(estimates.estimator());
  }

  void spot_check() override {
    if (has_brackets_) spot_check_brackets();
    if (is_dense_) sets_.spot_check();
  }

 private:
  void spot_check_brackets() {
    const int64_t i = tile_.height() - 1;
    const int64_t j = tile_.width() / 2;
    Brackets fast;
    brackets_->bracket(i, j, 1, fast);
    if (!std::isfinite(fast.exact[0]) || fast.may_overflow) return;
    // For few long sums the definition would take most of the time.
    const bool is_dear = item_->depth() > std::max<int64_t>(256, tile_.height() * tile_.width() / 16);
    const Expectation due = is_dear
                                ? TileExpectations(tile_).expect(i, j)
                                : define_matmul_output({*item_, {tile_.rows[i]}, {tile_.columns[j]}}, 0, 0);
    const Encoding& encoding = item_->encoding();
    const auto set_of = [&](double low, double high) {
      return low > high ? Acceptance{}
                        : accept_between(low, high, encoding).with_either_zero(*encoding.format);
    };
    const Acceptance outer = set_of(fast.outer_low[0], fast.outer_high[0]);
    if ((due.set | set_of(fast.inner_low[0], fast.inner_high[0])) != due.set || (due.set | outer) != outer)
      throw std::logic_error("the f32 matmul reference disagrees with the exact one");
  }

  std::shared_ptr<const MatmulItem> item_;
  bool is_dense_;
  bool has_brackets_;
  Tile tile_;
  TileExpectations sets_;
  std::unique_ptr<TileBrackets> brackets_;
};

}  // namespace

// Brackets and classes have a price of their own, which many outputs or long sums repay.
SumMethod quickest_method(const Problem& problem) {
  const TensorSpec& out = problem.outputs.front();
  const int64_t depth = problem.input("a").spec().columns();
  const bool is_large =
      out.rows() * out.columns() >= 1 << 10 || (out.rows() + out.columns()) * depth >= 1 << 14;
  return is_large ? SumMethod::bracketed_by_class : SumMethod::dense;
}

// A matrix that is summed densely has under 1,024 outputs, which is too little work to wake a thread for, so
// a task takes a batch of them. The 64 is a round number and affects only speed. Any larger matrix is cut
// into tiles that are each worth a thread.
int64_t matmul_tiles_per_task(const Problem& problem) {
  return quickest_method(problem) == SumMethod::dense ? 64 : 1;
}

OutputReference float_sums(const Problem& problem, const Declaration& declaration, SumMethod method) {
  const auto matmul = std::make_shared<FloatMatmul>(problem, declaration);
  OutputReference out(*problem.find_output("out"), problem.out_encoding());
  const bool may_join = method == SumMethod::bracketed_by_class;
  out.for_each_tile = [matmul, may_join, matrices = out.spec.matrices()](const TileVisit& visit) {
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      if (!visit_tiles(*matmul->item(matrix), matrix, may_join, visit)) return;
    }
  };
  out.tiles_per_task = matmul_tiles_per_task(problem);
  out.expect = [matmul, method](int64_t matrix, const Region& region, const Needs& needs) {
    return std::make_unique<FloatSumExpectations>(*matmul, matrix, region, needs, method);
  };
  out.replays = [matmul] { return std::vector{matmul->replays()}; };
  // With fewer terms, the sharp tests may as well work out their own products, if they are wanted at all.
  out.has_cheap_estimates = out.encoding.rounding == Rounding::nearest_even &&
                            std::min(out.rows, out.columns) >= 64 &&
                            out.rows * out.columns * problem.input("a").spec().columns() >= 1 << 28;
  return out;
}

}  // namespace fpconform
