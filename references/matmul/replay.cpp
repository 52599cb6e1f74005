// Replays a matmul's declared arithmetic in many orders, so that the sharp tests learn what it really loses.
// docs/bounds.md describes the replays under "Sharp tests".

#include "references/matmul/replay.h"

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "references/matmul/fast/tile_estimates.h"
#include "references/matmul/model.h"
#include "references/replay/chains.h"

namespace fpconform {
namespace {

class MatmulReplayer final : public Replayer {
 public:
  MatmulReplayer(const MatmulItem& item, const Region& region)
      : terms_(item, region.rows, region.columns),
        accumulator_(*item.declaration().accumulator),
        // A kernel on IEEE additions may scale each term, and then no addition is exact.
        unit_(accumulator_, factors_of(terms_.a(), !accumulator_.aligns()),
              factors_of(terms_.b(), !accumulator_.aligns())),
        group_(accumulator_.aligns() ? item.scale_group() : item.depth()) {
    last_place = power_of_two(-accumulator_.exact_bits());
    unseen = unseen_loss(accumulator_, keeps_chain_across_scales()
                                           ? item.bound().chain_length()
                                           : std::min(item.bound().chain_length(), group_));
    find_truths({item, region.rows, region.columns, Scan::quick});
    // Plain f32 counts as more exact than any unit, though on long sums of like terms it can lose more.
    const bool f32_may_lose_more =
        accumulator_.aligns() && static_cast<double>(item.depth()) * 0x1p-25 > last_place;
    if (f32_may_lose_more || item.declaration().matmul->split_sums != &kF32)
      in_f32_.emplace(Accumulator{}, factors_of(terms_.a(), true), factors_of(terms_.b(), true));
    only_drifts = accumulator_.aligns() && accumulator_.rounding == StepRounding::toward_zero &&
                  accumulator_.shifted_out == ShiftedOut::dropped && !in_f32_;
  }

  ReplayErrors replay(int number) const override {
    Order order = order_of(number, terms_.depth());
    if (group_ < terms_.depth()) keep_groups_together(order.positions, group_);
    const std::vector<double> starts = starts_of(number);
    ReplayErrors errors(truths.size(), terms_.depth());
    add_errors_beside_unit(order, starts, errors);
    std::vector<double> totals(truths.size());
    for (int64_t split = 0; split < order.splits; ++split)
      add_split(order, split, split == 0 ? starts : std::vector<double>(truths.size()), totals, errors);
    for (size_t i = 0; i < totals.size(); ++i)
      errors.totals[i] += (totals[i] - products_[i] - starts[i]) * to_output();
    return errors;
  }

 private:
  void find_truths(const Tile& tile) {
    TileEstimates exact(tile, nullptr);
    for (int64_t i = 0; i < tile.height(); ++i) {
      for (int64_t first = 0; first < tile.width(); first += kRun) {
        const int64_t count = std::min(kRun, tile.width() - first);
        const Estimates& run = exact.estimate(i, first, count);
        for (int64_t j = 0; j < count; ++j) {
          const auto [sum, squares] = exact.products_at(j);
          // This ratio is the same for any two outputs whose terms are in proportion.
          truths.emplace_back(run.truth(j)).proportion_key =
              squares > 0 && std::isfinite(squares) ? sum * sum / squares : 0;
          products_.push_back(sum);
          addends_.push_back(terms_.addends(i, first + j));
        }
      }
    }
  }

  // Every other replay starts from c, from the bias, or from both. The starts are divided by alpha,
  // since they join the products before it is applied.
  std::vector<double> starts_of(int number) const {
    std::vector<double> starts(truths.size());
    const int which = number / 2 % 3;
    for (size_t i = 0; number % 2 == 1 && terms_.alpha() != 0 && i < starts.size(); ++i)
      starts[i] = ((which == 1 ? 0 : addends_[i][1]) + (which == 2 ? 0 : addends_[i][0])) / terms_.alpha();
    return starts;
  }

  double to_output() const { return terms_.alpha() * terms_.scale_out(); }

  // Adds the errors of joining splits in 16 bits, or else those of summing in plain f32.
  void add_errors_beside_unit(const Order& order, const std::vector<double>& starts,
                              ReplayErrors& errors) const {
    if (!in_f32_) return;
    if (terms_.declaration().matmul->split_sums != &kF32)
      return add_errors_of_joining(*in_f32_, order, terms_.declaration(), starts, to_output(), errors);
    std::vector<double> sums = starts;
    in_f32_->add(order.positions, order.dither, sums, {errors, 0, std::vector(sums.size(), to_output())});
    for (size_t i = 0; i < sums.size(); ++i)
      errors.totals[i] += (sums[i] - products_[i] - starts[i]) * to_output();
  }

  // A unit can take scales of one byte, and a kernel can rescale its sum if it says so.
  bool keeps_chain_across_scales() const {
    const auto is_narrow = [&](const char* name) {
      const Tensor* const scale = terms_.problem().find_input(name);
      return scale == nullptr || scale->format().bytes() == 1;
    };
    const bool mixes = accumulator_.scale_blocks == ScaleBlocks::mixed ||
                       (accumulator_.scales != UnitScales::none && has_model(accumulator_));
    return terms_.bound().rescalings() > 0 || (mixes && is_narrow("scale_a") && is_narrow("scale_b"));
  }

  std::vector<double> scales_at(int64_t k) const {
    std::vector<double> scales(truths.size(), 1);
    for (int64_t i = 0, at = 0; accumulator_.aligns() && i < terms_.a().rows(); ++i) {
      for (int64_t j = 0; j < terms_.b().rows(); ++j)
        scales[at++] = terms_.a().scales(i)[k] * terms_.b().scales(j)[k];
    }
    return scales;
  }

  // Adds one split of K to `totals`, a chain at a time. `carried` is what the next chain starts from, with
  // the scales applied.
  void add_split(const Order& order, int64_t split, std::vector<double> carried, std::vector<double>& totals,
                 ReplayErrors& errors) const {
    std::span<const int64_t> positions = order.part(split, order.splits);
    const double dither = order.dither;
    std::vector<double> factors(truths.size());
    const bool keeps_chain = keeps_chain_across_scales();
    std::vector<double> chain(truths.size());
    for (int64_t in_chain = 0; !positions.empty();) {
      const int64_t group = positions.front() / group_;
      const int64_t most = std::min(std::ssize(positions), unit_.length() - in_chain);
      int64_t count = group_ == terms_.depth() ? most : 1;
      while (count < most && positions[count] / group_ == group) ++count;
      const std::vector<double> scales = scales_at(positions.front());
      for (size_t i = 0; i < chain.size(); ++i) {
        chain[i] =
            scales[i] == 0 ? 0 : keep_bits(std::exchange(carried[i], 0) / scales[i], kF32.fraction_bits);
        factors[i] = scales[i] * to_output();
      }
      unit_.add(positions.first(static_cast<size_t>(count)), dither, chain,
                {errors, positions.data() - order.positions.data(), factors});
      positions = positions.subspan(static_cast<size_t>(count));
      in_chain = keeps_chain && !positions.empty() ? (in_chain + count) % unit_.length() : 0;
      for (size_t i = 0; i < chain.size(); ++i) {
        carried[i] += chain[i] * scales[i];
        if (in_chain == 0)
          totals[i] =
              keep_bits((totals[i] + std::exchange(carried[i], 0)) * dither, kF32.fraction_bits) / dither;
      }
    }
  }

  MatmulTerms terms_;
  const Accumulator& accumulator_;
  Chains unit_;
  std::optional<Chains> in_f32_;
  int64_t group_;  // the positions that share the scales which the unit's sums get
  std::vector<double> products_;
  std::vector<Addends> addends_;
};

class ReplayableItem final : public Replayable {
 public:
  ReplayableItem(const Problem& problem, int64_t index, const Declaration& declaration)
      : item_(problem, index, declaration) {}

  void estimate(const Region& region, const std::function<void(const Estimator&)>& use) const override {
    const bool is_bulk = BulkSums::repays(std::ssize(region.rows), std::ssize(region.columns), item_.depth());
    const Tile tile(item_, region.rows, region.columns, is_bulk ? Scan::full : Scan::quick);
    std::optional<BulkSums> sums;
    if (is_bulk) sums.emplace(tile).add_squares(tile);
    TileEstimates estimates(tile, sums ? &*sums : nullptr);
    use(estimates.estimator());
  }

  std::unique_ptr<Replayer> replayer(const Region& region) const override {
    return std::make_unique<MatmulReplayer>(item_, region);
  }

  double cost(int64_t rows, int64_t columns) const override {
    const double of_term =
        Chains::cost(*item_.declaration().accumulator, item_.stored_a().format(), item_.stored_b().format());
    // Each row is also decoded and gathered.
    return (static_cast<double>(item_.depth()) *
            ((static_cast<double>(rows * columns) * of_term) + (static_cast<double>(rows + columns) / 2)));
  }

 private:
  MatmulItem item_;
};

}  // namespace

ReplayableMatrices replayable_matmul(const Problem& problem, const Declaration& declaration) {
  return [&](int64_t index) { return std::make_unique<ReplayableItem>(problem, index, declaration); };
}

}  // namespace fpconform
