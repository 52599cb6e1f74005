#include "references/matmul/fast/bulk.h"

#include "framework/platform/memory.h"
#include "references/matmul/fast/packing.h"

namespace fpconform {
namespace {

using panels::Role;
using panels::Word;
using panels::Words;

// One side of a tile.
class PackedSide {
 public:
  PackedSide(Role role, const Tile& tile, const Cuts& cuts)
      : count(role == Role::a ? round_up(tile.height(), cuts.is_in_bf16 ? panels::kAmxRows : panels::kRows)
                              : round_up(tile.width(), panels::kColumns)),
        values(role, count, longest(cuts) / cuts.values_per_word()),
        weights(role, count, longest(cuts) / 2),
        squares(role, count, longest(cuts) / 2),
        value_units(static_cast<size_t>(count * ceil_div(longest(cuts), cuts.block)), 1),
        weight_units(static_cast<size_t>(count * longest(cuts) / cuts.stretch)),
        square_units(weight_units.size()),
        role_(role),
        cuts_(cuts),
        operand_(role == Role::a ? tile.item.stored_a() : tile.item.stored_b()),
        rows_(role == Role::a ? tile.rows : tile.columns),
        floor_(static_cast<float>(tile.item.bound().weight_floor(operand_.format()))),
        losses_(static_cast<size_t>(count * 2 * cuts.stretches)) {
    for (const RowStatistics& row : role == Role::a ? tile.a : tile.b) {
      const int top = row.nonzero == 0 ? 0 : row.top;
      const bool fits =
          row.range.finite && row.range.peak < 0x1p100 && row.range.lowest >= -149 && top > -100;
      units.push_back(fits ? power_of_two(top) : kNan);
      dust.push_back(!cuts.is_in_bf16 && row.lowest < top + kDustBit
                         ? static_cast<double>(row.nonzero) * power_of_two(kDustBit + 1)
                         : 0);
    }
  }

  void load(int64_t first, int64_t length) {
    const int64_t used = std::min(length, cuts_.depth - first);
    PackedRow row;
    for (int64_t i = 0; i < count; ++i) {
      const bool is_real = i < std::ssize(rows_) && !std::isnan(units[i]);
      if (is_real) operand_.decode(rows_[i], first, used, row.elements.data(), row.scales.data());
      for (auto* each : {&row.elements, &row.scales})
        std::fill(each->begin() + (is_real ? used : 0), each->begin() + length, 0);
      const PackedRow::Frame frame{is_real ? static_cast<float>(1 / units[i]) : 0, floor_,
                                   is_real && dust[i] > 0};
      if (cuts_.is_in_bf16) {
        row.pack_in_bf16(length, frame, has_even_scales(operand_));
        values.put(i, row.short_values.data(), length / 2);
      } else {
        row.pack(cuts_.stretch, length, frame);
        values.put(i, row.values.data(), length);
      }
      weights.put(i, row.weights.data(), length / 2);
      squares.put(i, row.squares.data(), length / 2);
      for (int64_t at = 0; at < length / cuts_.stretch; ++at) {
        const auto [value_unit, unit, square_unit, total, was_cut] = row.stretches[at];
        if (cuts_.is_in_bf16) value_units[(at * count) + i] = value_unit;
        weight_units[(at * count) + i] = unit;
        square_units[(at * count) + i] = square_unit;
        // Each weight is less than one unit above its integer, so it loses at most the other row's weight.
        float* const loss = &losses_[2 * ((i * cuts_.stretches) + (first / cuts_.stretch) + at)];
        loss[role_ == Role::a ? 0 : 1] = unit * was_cut;
        loss[role_ == Role::a ? 1 : 0] = unit * (total + (was_cut * static_cast<float>(cuts_.stretch) / 2));
      }
    }
  }

  // Once all of K has been loaded. The product of both sides' is what the weights have lost.
  Words losses() const {
    const int64_t steps = 2 * cuts_.stretches;
    Words words(role_, count, steps);
    for (int64_t i = 0; i < count; ++i) words.put(i, &losses_[i * steps], steps);
    return words;
  }

  int64_t count;  // with the rows of zeros that fill it up
  std::vector<double> units;
  std::vector<double> dust;
  Words values;
  Words weights;
  Words squares;
  std::vector<float> value_units;
  std::vector<float> weight_units;
  std::vector<float> square_units;

 private:
  static int64_t longest(const Cuts& cuts) { return std::min(kPackedAtOnce, cuts.stretches * cuts.stretch); }

  Role role_;
  Cuts cuts_;
  const StoredOperand& operand_;
  const Rows& rows_;
  float floor_;
  std::vector<float> losses_;
};

}  // namespace

bool BulkSums::repays(int64_t rows, int64_t columns, int64_t depth) {
  return std::min(rows, columns) > 2 && (rows * columns > 256 || depth < 64);
}

BulkSums::BulkSums(const Tile& tile, Squares wanted) : stride(round_up(tile.width(), panels::kColumns)) {
  const Cuts cuts(tile);
  PackedSide a(Role::a, tile, cuts);
  PackedSide b(Role::b, tile, cuts);
  const int64_t size = a.count * stride;
  storage = platform::zeros<panels::AlignedVector<float>>(
      static_cast<size_t>((wanted == Squares::wanted ? 4 : 3) * size));
  std::tie(values, weights, cut_weights) = std::tuple(storage.data(), &storage[size], &storage[2 * size]);
  if (wanted == Squares::wanted) squares = &storage[3 * size];
  for (int64_t first = 0; first < cuts.depth; first += kPackedAtOnce) {
    const int64_t length = std::min(kPackedAtOnce, (cuts.stretches * cuts.stretch) - first);
    a.load(first, length);
    b.load(first, length);
    const auto add = [&](Words PackedSide::* words, std::vector<float> PackedSide::* units, float* sums,
                         int64_t block, Word word) {
      panels::add_product({(a.*words).data(), (b.*words).data(), (a.*units).data(), (b.*units).data(), sums,
                           a.count, stride, length / block, word == Word::f32 ? block : block / 2},
                          cuts.is_in_bf16 ? Word::bf16_pair : word);
    };
    add(&PackedSide::values, &PackedSide::value_units, values, cuts.block,
        cuts.is_in_bf16 ? Word::bf16_pair : Word::f32);
    add(&PackedSide::weights, &PackedSide::weight_units, weights, cuts.stretch, Word::i16_pair);
    if (wanted == Squares::wanted)
      add(&PackedSide::squares, &PackedSide::square_units, squares, cuts.stretch, Word::i16_pair);
  }
  // Each factor may have been rounded, and each further call adds to the sums.
  const int64_t roundings = panels::roundings_of(
      std::min(kPackedAtOnce, cuts.stretches * cuts.stretch) / cuts.block,
      cuts.block / cuts.values_per_word(), cuts.is_in_bf16 ? Word::bf16_pair : Word::f32);
  value_error = rounding_error(static_cast<int>(2 + roundings + ((cuts.depth - 1) / kPackedAtOnce)), kF32);
  weight_error = rounding_error(static_cast<int>(8 + cuts.stretch + (2 * cuts.stretches)), kF32);
  if (!cuts.is_in_bf16) {
    const std::vector<float> ones(static_cast<size_t>(std::max(a.count, stride)), 1);
    panels::add_product({a.losses().data(), b.losses().data(), ones.data(), ones.data(), cut_weights, a.count,
                         stride, 1, 2 * cuts.stretches},
                        Word::f32);
  }
  row_units = std::move(a.units);
  column_units = std::move(b.units);
  row_dust = std::move(a.dust);
  column_dust = std::move(b.dust);
}

}  // namespace fpconform
