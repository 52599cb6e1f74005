#include "references/matmul/fast/packing.h"

#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// A sum of 2^7 products of two 12-bit integers fits in 31 bits.
constexpr int64_t kLongestWeightBlock = 128;
constexpr int kIntegerBits = 12;
constexpr float kFlushed = static_cast<float>(power_of_two(kFlushedBit));
// AMX flushes subnormals. If no divided element has a lower bit than this, no product of two is subnormal.
constexpr int kLeastBitInBf16 = -62;
constexpr int32_t kExponentField = 0x7F800000;

// Returns true if bf16 holds each divided element exactly, with as much of its scale as is multiplied in.
bool fits_bf16(const StoredOperand& operand, std::span<const RowStatistics> rows) {
  const int scale_bits = has_even_scales(operand) ? 0 : operand.row(0).scales->format().fraction_bits;
  const int bits = operand.format().fraction_bits + (scale_bits == 0 ? 0 : scale_bits + 1);
  const bool is_short = operand.format().is_integer() ? scale_bits == 0 && operand.format().bytes() == 1
                                                      : bits <= kBf16.fraction_bits;
  return is_short && !operand.format().is_codebook() &&
         std::ranges::all_of(rows, [](const RowStatistics& row) {
           return row.finite.lowest_bit >= row.finite.weight_limit + kLeastBitInBf16;
         });
}

// Where scales differ by more than 5 of the 12 bits, the small weights of a long block would lose too much
// beside its largest. One row is sample enough, since a wrong guess only leaves more outputs unsettled.
bool has_spread_scales(const StoredOperand& operand, const Rows& rows) {
  if (has_even_scales(operand)) return false;
  const StoredRow row = operand.row(rows[rows.size() / 2]);
  ScaleSpan span;
  for (int64_t group = 0; group < operand.groups(); ++group) span.add(row.scale(group));
  return span.most > 32 * span.least;
}

int64_t weight_block_of(const Tile& tile) {
  const bool is_spread = has_spread_scales(tile.item.stored_a(), tile.rows) ||
                         has_spread_scales(tile.item.stored_b(), tile.columns);
  const auto enough = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tile.item.depth())));
  return std::clamp(enough, kShortestWeightBlock, is_spread ? kShortestWeightBlock : kLongestWeightBlock);
}

// Our error grows with the block. One of at most a sixteenth of the roundings that the kernel's bound is
// worth keeps that error small beside the bound, so that few outputs fall between their brackets.
int64_t value_block_of(const MatmulItem& item, int64_t weight_block) {
  const auto roundings = static_cast<uint64_t>(std::min(item.bound().relative(item.depth()), 1.0) * 0x1p24);
  const int64_t longest =
      roundings < 2048 ? 32 : std::max<int64_t>(64, static_cast<int64_t>(std::bit_floor(roundings / 256)));
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(roundings / 16)), 8,
                             std::min(weight_block, longest));
}

int16_t truncated_to_bf16(float value) { return static_cast<int16_t>(std::bit_cast<int32_t>(value) >> 16); }

}  // namespace

bool has_even_scales(const StoredOperand& operand) {
  return operand.group_size() % kLongestWeightBlock == 0 || operand.groups() == 1;
}

// AMX works in the longest blocks, whose error would be too near the bound of a sum of fewer than four.
Blocking::Blocking(const Tile& tile)
    : depth(tile.item.depth()),
      is_in_bf16(depth >= 4 * kLongestWeightBlock && fits_bf16(tile.item.stored_a(), tile.a) &&
                 fits_bf16(tile.item.stored_b(), tile.b) && can_use_amx()),
      weight_block(is_in_bf16 ? kLongestWeightBlock : weight_block_of(tile)),
      value_block(is_in_bf16 ? weight_block : value_block_of(tile.item, weight_block)),
      weight_blocks(ceil_div(depth, weight_block)) {}

void PackedRow::pack(int64_t block, int64_t count, const Scaling& scaling) {
  vectorized([this, block, count, scaling] {
    for (int64_t k = 0; k < count; ++k) {
      const float value = elements[k] * scales[k] * scaling.multiplier;
      values[k] = std::fabs(value) < kFlushed ? 0 : value;
      unpacked_weights[k] =
          weight_of(elements[k], scaling.weight_floor) * std::fabs(scales[k]) * scaling.multiplier;
    }
    for (int64_t first = 0; first < count; first += block) {
      // Floats that are not negative compare like their bits.
      auto largest_bits = std::bit_cast<int32_t>(kFlushed);
      for (int64_t k = first; k < first + block; ++k)
        largest_bits = std::max(largest_bits, std::bit_cast<int32_t>(unpacked_weights[k]));
      // The weights' factor is a power of two, so dividing by it is exact, and only the truncation loses.
      const float factor = std::bit_cast<float>(largest_bits & kExponentField) * (2.0F / (1 << kIntegerBits));
      const float per_factor = 1 / factor;
      int32_t total = 0;
      // A weight as small as a flushed value may have underflowed already.
      int32_t is_truncated = scaling.flushes ? 1 : 0;
      for (int64_t k = first; k < first + block; ++k) {
        const float weight = unpacked_weights[k] * per_factor;
        const auto whole = static_cast<int32_t>(weight);
        total += whole;
        is_truncated |= static_cast<float>(whole) == weight ? 0 : 1;
        weights[k] = static_cast<int16_t>(whole);
      }
      blocks[first / block] = {1,
                               factor,
                               0,
                               static_cast<float>(total),
                               static_cast<float>(is_truncated),
                               std::bit_cast<float>(largest_bits)};
    }
  });
}

void PackedRow::pack_squares(int64_t block, int64_t count) {
  vectorized([this, block, count] {
    constexpr float kLargestInteger = (1 << kIntegerBits) - 1;
    constexpr float kRounder = 0x1p23F;  // adding it leaves the nearest whole number in the low bits
    for (int64_t first = 0; first < count; first += block) {
      const float largest = blocks[first / block].largest_weight;
      const float per_largest = 1 / largest;
      for (int64_t k = first; k < first + block; ++k) {
        const float share = values[k] * per_largest;
        squares[k] =
            static_cast<int16_t>(std::bit_cast<int32_t>((share * share * kLargestInteger) + kRounder));
      }
      // The squares of a block below 2^-24 are dropped, since the product of two such factors is subnormal.
      blocks[first / block].square_factor = largest < 0x1p-24F ? 0 : largest * largest / kLargestInteger;
    }
  });
}

void PackedRow::pack_in_bf16(int64_t count, const Scaling& scaling, bool is_even) {
  for (int64_t first = 0; first < count; first += kLongestWeightBlock) {
    const float scale = scales[first];
    const float power = is_even && scale != 0 ? static_cast<float>(power_of_two(leading_bit(scale))) : 0;
    const float significand = is_even && scale != 0 ? scale / power : 1;
    blocks[first / kLongestWeightBlock] = {significand, std::fabs(significand), significand * significand, 0,
                                           0};
    vectorized([this, first, scaling, is_even, power] {
      for (int64_t k = first; k < first + kLongestWeightBlock; ++k) {
        const float whole_scale = scales[k];
        const float factor = is_even ? power : whole_scale;
        const float value = elements[k] * factor * scaling.multiplier;
        bf16_values[k] = truncated_to_bf16(value);
        weights[k] = truncated_to_bf16(weight_of(elements[k], scaling.weight_floor) * std::fabs(factor) *
                                       scaling.multiplier);
        // Only the squares lose bits. The factor makes up for what truncation loses on average.
        squares[k] = truncated_to_bf16(value * value * (1 + 0x1p-9F));
      }
    });
  }
}

}  // namespace fpconform
