#include "references/matmul/fast/bulk.h"

#include "framework/platform/memory.h"
#include "references/matmul/fast/packing.h"

namespace fpconform {
namespace {

using panels::Role;
using panels::Word;
using panels::Words;

// One operand of one of the three products, with a factor for each block of each row.
struct PackedFactor {
  PackedFactor(Role role, int64_t rows, int64_t words_of_row, int64_t blocks)
      : words(role, rows, words_of_row), factors(static_cast<size_t>(rows * blocks), 1) {}

  Words words;
  std::vector<float> factors;  // [block][row]
};

// The rows of A or of B of a tile, of which kPackedAtOnce positions are packed at a time.
class PackedOperand {
 public:
  PackedOperand(Role role, const Tile& tile, const Blocking& blocking, Squares wanted)
      : count(role == Role::a
                  ? round_up(tile.height(), blocking.is_in_bf16 ? panels::kAmxRows : panels::kRows)
                  : round_up(tile.width(), panels::kColumns)),
        values(role, count, blocking.packed_from(0) / blocking.values_per_word(),
               blocking.packed_from(0) / blocking.value_block),
        weights(role, count, blocking.packed_from(0) / 2, blocking.packed_from(0) / blocking.weight_block),
        role_(role),
        blocking_(blocking),
        operand_(role == Role::a ? tile.item.stored_a() : tile.item.stored_b()),
        rows_(role == Role::a ? tile.rows : tile.columns),
        weight_floor_(static_cast<float>(tile.item.bound().weight_floor(operand_.format()))),
        losses_(blocking.is_in_bf16 ? 0 : static_cast<size_t>(count * 2 * blocking.weight_blocks)) {
    if (wanted == Squares::wanted) squares = weights;
    for (const auto& [range, nonfinite, finite] : role == Role::a ? tile.a : tile.b) {
      const int limit = finite.count == 0 ? 0 : finite.weight_limit;
      // In f32, an element times its scale must neither overflow nor underflow, and nor must 2^-limit.
      const bool fits = !nonfinite.any() && range.peak < 0x1p100 && range.lowest >= -149 && limit > -100;
      scalings.powers.push_back(fits ? power_of_two(limit) : kNan);
      // The other row's values are below 1, so a flushed term is below 2^kFlushedBit. Twice that covers
      // rounding.
      const bool flushes = !blocking.is_in_bf16 && finite.lowest_bit < limit + kFlushedBit;
      scalings.flush_errors.push_back(
          flushes ? static_cast<double>(finite.count) * power_of_two(kFlushedBit + 1) : 0);
    }
  }

  void pack(int64_t first) {
    const int64_t length = blocking_.packed_from(first);
    const int64_t used = std::min(length, blocking_.depth - first);
    PackedRow row;
    for (int64_t i = 0; i < count; ++i) {
      // Zeros stand in for padding, and for a row that f32 cannot hold.
      const bool is_real = i < std::ssize(rows_) && !std::isnan(scalings.powers[i]);
      if (is_real) operand_.decode(rows_[i], first, used, row.elements.data(), row.scales.data());
      for (auto* each : {&row.elements, &row.scales})
        std::fill(each->begin() + (is_real ? used : 0), each->begin() + length, 0);
      const PackedRow::Scaling scaling{is_real ? static_cast<float>(1 / scalings.powers[i]) : 0,
                                       weight_floor_, is_real && scalings.flush_errors[i] > 0};
      if (blocking_.is_in_bf16) {
        row.pack_in_bf16(length, scaling, has_even_scales(operand_));
        values.words.put(i, row.bf16_values.data(), length / 2);
      } else {
        row.pack(blocking_.weight_block, length, scaling);
        values.words.put(i, row.values.data(), length);
      }
      weights.words.put(i, row.weights.data(), length / 2);
      if (squares) squares->words.put(i, row.squares.data(), length / 2);
      for (int64_t block = 0; block < length / blocking_.weight_block; ++block) {
        const PackedRow::BlockSummary& summary = row.blocks[block];
        weights.factors[(block * count) + i] = summary.weight_factor;
        if (squares) squares->factors[(block * count) + i] = summary.square_factor;
        if (blocking_.is_in_bf16) {
          values.factors[(block * count) + i] = summary.value_factor;
        } else {
          record_loss(i, (first / blocking_.weight_block) + block, summary);
        }
      }
    }
  }

  // The product of A's losses and B's bounds what truncation has taken from each weight. All of K must have
  // been packed.
  Words losses() const {
    const int64_t steps = 2 * blocking_.weight_blocks;
    Words words(role_, count, steps);
    for (int64_t i = 0; i < count; ++i) words.put(i, &losses_[i * steps], steps);
    return words;
  }

  int64_t count;  // the rows, with the padding that whole panels need
  RowScalings scalings;
  PackedFactor values;
  PackedFactor weights;
  std::optional<PackedFactor> squares;

 private:
  // Let the integers of a block of n weights add up to P in A and to Q in B, and let s and t be 1 where that
  // side is truncated. No weight has lost as much as 1, so the block's sum has lost at most
  //   s Q + t P + s t n  =  s (Q + t n / 2) + (P + s n / 2) t,
  // times the two factors. That is an inner product of two numbers from A and two from B.
  void record_loss(int64_t i, int64_t block, const PackedRow::BlockSummary& summary) {
    const float half_block = static_cast<float>(blocking_.weight_block) / 2;
    float* const pair = &losses_[2 * ((i * blocking_.weight_blocks) + block)];
    pair[role_ == Role::a ? 0 : 1] = summary.weight_factor * summary.is_truncated;
    pair[role_ == Role::a ? 1 : 0] =
        summary.weight_factor * (summary.sum_of_weights + (summary.is_truncated * half_block));
  }

  Role role_;
  Blocking blocking_;
  const StoredOperand& operand_;
  const Rows& rows_;
  float weight_floor_;
  std::vector<float> losses_;
};

}  // namespace

bool BulkSums::repays(int64_t rows, int64_t columns, int64_t depth) {
  return std::min(rows, columns) > 2 && (rows * columns > 256 || depth < 64);
}

BulkSums::BulkSums(const Tile& tile, Squares wanted) : stride(round_up(tile.width(), panels::kColumns)) {
  const Blocking blocking(tile);
  const Word of_values = blocking.is_in_bf16 ? Word::bf16_pair : Word::f32;
  const Word of_weights = blocking.is_in_bf16 ? Word::bf16_pair : Word::i16_pair;
  PackedOperand a(Role::a, tile, blocking, wanted);
  PackedOperand b(Role::b, tile, blocking, wanted);
  const int64_t size = a.count * stride;
  storage = platform::zeros<panels::AlignedVector<float>>(
      static_cast<size_t>((wanted == Squares::wanted ? 4 : 3) * size));
  values = storage.data();
  weights = &storage[size];
  truncation_losses = &storage[2 * size];
  if (wanted == Squares::wanted) squares = &storage[3 * size];

  for (int64_t first = 0; first < blocking.depth; first += kPackedAtOnce) {
    a.pack(first);
    b.pack(first);
    const auto add = [&](const PackedFactor& of_a, const PackedFactor& of_b, float* sums, int64_t block,
                         Word word) {
      panels::add_product(
          {of_a.words.data(), of_b.words.data(), of_a.factors.data(), of_b.factors.data(), sums, a.count,
           stride, blocking.packed_from(first) / block, word == Word::f32 ? block : block / 2},
          word);
    };
    add(a.values, b.values, values, blocking.value_block, of_values);
    add(a.weights, b.weights, weights, blocking.weight_block, of_weights);
    if (a.squares && b.squares) add(*a.squares, *b.squares, squares, blocking.weight_block, of_weights);
  }
  // bf16 holds the weights exactly, so their losses stay zero.
  if (!blocking.is_in_bf16) {
    const std::vector<float> ones(static_cast<size_t>(std::max(a.count, stride)), 1);
    panels::add_product({a.losses().data(), b.losses().data(), ones.data(), ones.data(), truncation_losses,
                         a.count, stride, 1, 2 * blocking.weight_blocks},
                        Word::f32);
  }
  rows = std::move(a.scalings);
  columns = std::move(b.scalings);

  // A term is rounded where each of its two elements meets its scale, then within its call of add_product,
  // and then once in each later call.
  const int64_t in_call = panels::roundings_of(blocking.packed_from(0) / blocking.value_block,
                                               blocking.value_block / blocking.values_per_word(), of_values);
  value_error = rounding_error(static_cast<int>(2 + in_call + ((blocking.depth - 1) / kPackedAtOnce)), kF32);
  // A weight is rounded at most once for each term of its block, twice for each block, and 8 times in packing
  // and by its factors.
  weight_error =
      rounding_error(static_cast<int>(8 + blocking.weight_block + (2 * blocking.weight_blocks)), kF32);
}

}  // namespace fpconform
