#include "references/matmul/fast/bulk.h"

#include "framework/parallel.h"
#include "references/numerics/gemm.h"

namespace fpconform {
namespace {

// K positions that are decoded at a time, so that memory does not grow with K.
constexpr int64_t kChunk = 3 * lanes::kWeightStretch;
constexpr int64_t kElementsPerTask = 1 << 18;
constexpr int64_t kLongestPiece = 32;

// Visits the stretches of K from `first` to `end` that lie under one scale.
template <class Visit>
void for_each_group(const StoredRow& row, int64_t first, int64_t end, Visit visit) {
  for (int64_t group = first / row.group_size; first < end; ++group) {
    const int64_t next = std::min(end, (group + 1) * row.group_size);
    visit(first, next, row.scale(group));
    first = next;
  }
}

// One side of a tile, for one chunk of K.
struct Chunk {
  Chunk(int64_t rows, int64_t multiple)
      : values(static_cast<size_t>(rows * kChunk)),
        weights(static_cast<size_t>(round_up(rows, multiple) * kChunk)) {}

  void load(const BulkOperand& operand, std::span<const RowClass> classes, int64_t first, int64_t count,
            std::vector<double>& totals) {
    const auto stride = static_cast<size_t>(round_up(count, lanes::kWeightStretch));
    if (count != kChunk) std::ranges::fill(weights, 0);
    for (size_t i = 0; i < classes.size(); ++i) {
      const std::span row = std::span(values).subspan(i * kChunk, static_cast<size_t>(count));
      totals[i] +=
          static_cast<double>(operand.load(operand.facts(classes[i]), first, row, &weights[i * stride]));
    }
  }

  std::vector<double> values;
  std::vector<int16_t> weights;
};

}  // namespace

BulkOperand::BulkOperand(const StoredOperand& stored, std::span<const RowClass> classes,
                         const SumBound& bound)
    : classes_(classes), facts_(classes.size()) {
  const Format& format = stored.format();
  for (Code code = 0; code < Code{1} << (8 * format.bytes()); ++code) {
    const double value = decode(format, code);
    const double weight =
        std::isfinite(value) ? std::max(std::fabs(value), bound.weight_floor(format)) : kInfinity;
    values_.push_back(value);
    weights_.push_back(value == 0 ? 0 : weight);
    lowest_bits_.push_back(static_cast<int16_t>(value == 0 ? kNoBit : lowest_bit(value)));
  }
  const int64_t per_task = ceil_div(kElementsPerTask, stored.depth());
  in_parallel(ceil_div(std::ssize(classes), per_task), [&](int64_t task) {
    for (int64_t i = task * per_task; i < std::min((task + 1) * per_task, std::ssize(classes)); ++i)
      facts_[i] = survey(stored.row(classes[i].front()), stored.depth());
  });
}

RowFacts BulkOperand::survey(const StoredRow& stored, int64_t depth) const {
  RowFacts row{stored};
  double heaviest = 0;
  const auto add_piece = [&](int64_t first, int64_t end, double scale) {
    double weight = 0;
    int lowest = kNoBit;
    int coarsest = -kNoBit;
    int64_t nonzero = 0;
    for (int64_t k = first; k < end; ++k) {
      const Code code = stored.code(k);
      weight = std::max(weight, weights_[code]);
      lowest = std::min<int>(lowest, lowest_bits_[code]);
      coarsest = std::max<int>(coarsest, lowest_bits_[code]);
      nonzero += lowest_bits_[code] == kNoBit ? 0 : 1;
    }
    row.range.finite = row.range.finite && std::isfinite(weight * scale);
    row.range.peak = std::max(row.range.peak, std::max(1.0, weight) * std::max(1.0, std::fabs(scale)));
    if (nonzero == 0 || scale == 0) return;
    heaviest = std::max(heaviest, weight * std::fabs(scale));
    row.nonzero += nonzero;
    row.range.lowest = std::min(row.range.lowest, std::min(lowest, 0) + std::min(lowest_bit(scale), 0));
    row.coarsest = std::max(row.coarsest, coarsest + lowest_bit(scale));
    RowFacts::Witness& finest =
        row.finest[static_cast<size_t>(first) * row.finest.size() / static_cast<size_t>(depth)];
    if (lowest + lowest_bit(scale) >= finest.lowest) return;
    finest = {first, lowest + lowest_bit(scale)};
    while (lowest_bits_[stored.code(finest.k)] != lowest) ++finest.k;
    row.lowest = std::min(row.lowest, finest.lowest);
  };
  for_each_group(stored, 0, depth, [&](int64_t first, int64_t end, double scale) {
    for (; first < end; first += kLongestPiece) add_piece(first, std::min(end, first + kLongestPiece), scale);
  });
  if (row.nonzero < depth) row.coarsest = kNoBit;
  if (row.range.finite && heaviest != 0)
    row.unit = power_of_two(leading_bit(heaviest) + 1 - lanes::kWeightBits);
  return row;
}

int BulkOperand::lowest_bit_at(const RowFacts& row, int64_t k) const {
  const double scale = row.stored.scale(k / row.stored.group_size);
  return scale == 0 ? kNoBit : lowest_bits_[row.stored.code(k)] + lowest_bit(scale);
}

int64_t BulkOperand::load(const RowFacts& row, int64_t first, std::span<double> values,
                          int16_t* weights) const {
  if (row.unit == 0) {
    std::ranges::fill(values, 0);
    std::fill_n(weights, values.size(), 0);
    return 0;
  }
  int64_t total = 0;
  for_each_group(row.stored, first, first + std::ssize(values),
                 [&](int64_t begin, int64_t end, double scale) {
                   const double per_unit = std::fabs(scale) / row.unit;
                   for (int64_t k = begin; k < end; ++k) {
                     const Code code = row.stored.code(k);
                     values[k - first] = values_[code] * scale;
                     total += weights[k - first] = static_cast<int16_t>(weights_[code] * per_unit);
                   }
                 });
  return total;
}

BulkSums::BulkSums(const Tile& tile, const BulkOperand& a, const BulkOperand& b)
    : columns_(std::ssize(tile.b())),
      padded_columns_(round_up(columns_, lanes::kWeightColumns)),
      depth_(tile.item().depth()),
      slack_(static_cast<double>(ceil_div(depth_, lanes::kWeightStretch) + 4) * 0x1p-22),
      values_(tile.a().size() * tile.b().size()),
      weights_(static_cast<size_t>(round_up(std::ssize(tile.a()), lanes::kWeightRows) * padded_columns_)),
      totals_a_(tile.a().size()),
      totals_b_(tile.b().size()) {
  const int64_t rows = std::ssize(tile.a());
  Chunk of_a(rows, lanes::kWeightRows);
  Chunk of_b(columns_, lanes::kWeightColumns);
  for (int64_t first = 0; first < depth_; first += kChunk) {
    const int64_t count = std::min(kChunk, depth_ - first);
    of_a.load(a, tile.a(), first, count, totals_a_);
    of_b.load(b, tile.b(), first, count, totals_b_);
    add_product({of_a.values.data(), rows, kChunk}, {of_b.values.data(), columns_, kChunk}, count,
                values_.data());
    lanes::add_weight_product({of_a.weights.data(), of_b.weights.data(), weights_.data(),
                               round_up(rows, lanes::kWeightRows), padded_columns_,
                               round_up(count, lanes::kWeightStretch)});
  }
}

}  // namespace fpconform
