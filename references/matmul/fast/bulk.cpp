#include "references/matmul/fast/bulk.h"

#include <hwy/cache_control.h>

#include "framework/platform/memory.h"
#include "references/matmul/fast/packing.h"

namespace fpconform {
namespace {

using panels::Role;
using panels::Word;
using panels::Words;

// One operand of one of the three products, with a factor for each block of each row.
struct PackedFactor {
  PackedFactor(Role role, int64_t count, int64_t words_of_row, int64_t blocks)
      : rows(count), words(role, rows, words_of_row), factors(static_cast<size_t>(rows * blocks), 1) {}

  int64_t rows;
  Words words;
  std::vector<float> factors;  // [block][row]
};

// One pass over K multiplies the values and the weights, and another may multiply the squares.
enum class Pass : uint8_t { sums, squares };

// The rows of A or of B of a tile, of which kPackedAtOnce positions are packed at a time.
class PackedOperand {
 public:
  PackedOperand(Role role, const Tile& tile, const Blocking& blocking, Pass pass)
      : count(role == Role::a
                  ? round_up(tile.height(), blocking.is_in_bf16 ? panels::kAmxRows : panels::kRows)
                  : round_up(tile.width(), panels::kColumns)),
        values(role, count, blocking.packed_from(0) / blocking.values_per_word(),
               blocking.packed_from(0) / blocking.value_block),
        sizes(role, count, blocking.packed_from(0) / 2, blocking.packed_from(0) / blocking.weight_block),
        role_(role),
        pass_(pass),
        blocking_(blocking),
        operand_(role == Role::a ? tile.item.stored_a() : tile.item.stored_b()),
        rows_(role == Role::a ? tile.rows : tile.columns),
        weight_floor_(static_cast<float>(tile.item.bound().weight_floor(operand_.format()))),
        losses_(blocking.is_in_bf16 ? 0 : static_cast<size_t>(count * 2 * blocking.weight_blocks)) {
    for (const auto& [range, nonfinite, finite] : role == Role::a ? tile.a : tile.b) {
      const int limit = finite.count == 0 ? 0 : finite.weight_limit;
      // In f32, an element times its scale must neither overflow nor underflow, and nor must 2^-limit.
      const bool fits = !nonfinite.any() && range.peak < 0x1p100 && range.lowest >= -149 && limit > -100;
      scalings.powers.push_back(fits ? power_of_two(limit) : kNan);
      scalings.largest.push_back(finite.largest / scalings.powers.back());
      scalings.raised.push_back(finite.raised / scalings.powers.back());
      scalings.norms_of_squares.push_back(std::sqrt(finite.fourth_powers) /
                                          (scalings.powers.back() * scalings.powers.back()));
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
      if (i + 1 < std::ssize(rows_)) prefetch(rows_[i + 1], first, used);
      if (is_real) operand_.decode(rows_[i], first, used, row.elements.data(), row.scales.data());
      for (auto* each : {&row.elements, &row.scales})
        std::fill(each->begin() + (is_real ? used : 0), each->begin() + length, 0);
      const PackedRow::Scaling scaling{is_real ? static_cast<float>(1 / scalings.powers[i]) : 0,
                                       weight_floor_, is_real && scalings.flush_errors[i] > 0};
      if (blocking_.is_in_bf16) {
        row.pack_in_bf16(length, scaling, has_even_scales(operand_));
      } else {
        row.pack(blocking_.weight_block, length, scaling);
      }
      pass_ == Pass::sums ? put_sums(i, first, row) : put_squares(i, length, row);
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
  PackedFactor sizes;  // the weights or the squares

 private:
  // The pieces of rows are too short for the processor to see them coming.
  void prefetch(int64_t row, int64_t first, int64_t used) const {
    constexpr int64_t kCacheLine = 64;
    const int64_t width = operand_.format().bytes();
    const std::span bytes = operand_.bytes_of(row)[0];
    for (int64_t at = first * width; at < (first + used) * width; at += kCacheLine) hwy::Prefetch(&bytes[at]);
  }

  void put_sums(int64_t i, int64_t first, const PackedRow& row) {
    const int64_t length = blocking_.packed_from(first);
    if (blocking_.is_in_bf16) {
      values.words.put(i, row.bf16_values.data(), length / 2);
    } else {
      values.words.put(i, row.values.data(), length);
    }
    sizes.words.put(i, row.weights.data(), length / 2);
    const int64_t first_block = first / blocking_.weight_block;
    for (int64_t block = 0, blocks = length / blocking_.weight_block; block < blocks; ++block) {
      const PackedRow::BlockSummary& summary = row.blocks[block];
      sizes.factors[(block * count) + i] = summary.weight_factor;
      if (blocking_.is_in_bf16) {
        values.factors[(block * count) + i] = summary.value_factor;
      } else {
        record_loss(i, first_block + block, summary);
      }
    }
  }

  void put_squares(int64_t i, int64_t length, PackedRow& row) {
    if (!blocking_.is_in_bf16) row.pack_squares(blocking_.weight_block, length);
    sizes.words.put(i, row.squares.data(), length / 2);
    for (int64_t block = 0; block < length / blocking_.weight_block; ++block)
      sizes.factors[(block * count) + i] = row.blocks[block].square_factor;
  }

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
  Pass pass_;
  Blocking blocking_;
  const StoredOperand& operand_;
  const Rows& rows_;
  float weight_floor_;
  std::vector<float> losses_;
};

// Adds the product of what the two factors have packed of K.
void add_packed(const PackedFactor& a, const PackedFactor& b, int64_t positions, int64_t block, Word word,
                float* sums) {
  panels::add_product({a.words.data(), b.words.data(), a.factors.data(), b.factors.data(), sums, a.rows,
                       b.rows, positions / block, word == Word::f32 ? block : block / 2},
                      word);
}

Word word_of_sizes(const Blocking& blocking) {
  return blocking.is_in_bf16 ? Word::bf16_pair : Word::i16_pair;
}

}  // namespace

bool BulkSums::repays(int64_t rows, int64_t columns, int64_t depth) {
  return std::min(rows, columns) > 2 && (rows * columns > 256 || depth < 64);
}

BulkSums::BulkSums(const Tile& tile) : stride(round_up(tile.width(), panels::kColumns)) {
  const Blocking blocking(tile);
  const Word of_values = blocking.is_in_bf16 ? Word::bf16_pair : Word::f32;
  PackedOperand a(Role::a, tile, blocking, Pass::sums);
  PackedOperand b(Role::b, tile, blocking, Pass::sums);
  const int64_t size = a.count * stride;
  storage = platform::zeros<panels::AlignedVector<float>>(static_cast<size_t>(3 * size));
  values = storage.data();
  weights = &storage[size];
  truncation_losses = &storage[2 * size];

  for (int64_t first = 0; first < blocking.depth; first += kPackedAtOnce) {
    a.pack(first);
    b.pack(first);
    const int64_t positions = blocking.packed_from(first);
    add_packed(a.values, b.values, positions, blocking.value_block, of_values, values);
    add_packed(a.sizes, b.sizes, positions, blocking.weight_block, word_of_sizes(blocking), weights);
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

void BulkSums::add_squares(const Tile& tile) {
  const Blocking blocking(tile);
  PackedOperand a(Role::a, tile, blocking, Pass::squares);
  PackedOperand b(Role::b, tile, blocking, Pass::squares);
  squares = platform::zeros<panels::AlignedVector<float>>(static_cast<size_t>(a.count * stride));
  for (int64_t first = 0; first < blocking.depth; first += kPackedAtOnce) {
    a.pack(first);
    b.pack(first);
    add_packed(a.sizes, b.sizes, blocking.packed_from(first), blocking.weight_block, word_of_sizes(blocking),
               squares.data());
  }
}

}  // namespace fpconform
