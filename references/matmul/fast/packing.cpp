#include "references/matmul/fast/packing.h"

#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// The products of so many integers of so many bits fit 31 bits.
constexpr int64_t kLongestStretch = 128;
constexpr int kIntegerBits = 12;
constexpr float kDust = static_cast<float>(power_of_two(kDustBit));
// Of a row in bf16, beside its unit. No product of two is subnormal, which AMX would flush.
constexpr int kLeastBitInBf16 = -62;
constexpr int32_t kExponentField = 0x7F800000;

bool fits_bf16(const StoredOperand& operand, std::span<const RowStatistics> rows) {
  const int scale_bits = has_even_scales(operand) ? 0 : operand.row(0).scales->format().fraction_bits;
  const int bits = operand.format().fraction_bits + (scale_bits == 0 ? 0 : scale_bits + 1);
  const bool is_short = operand.format().is_integer() ? scale_bits == 0 && operand.format().bytes() == 1
                                                      : bits <= kBf16.fraction_bits;
  return is_short && !operand.format().is_codebook() &&
         std::ranges::all_of(
             rows, [](const RowStatistics& row) { return row.lowest >= row.top + kLeastBitInBf16; });
}

// Then the weights of a long stretch would lose too much beside its largest.
bool has_spread_scales(const StoredOperand& operand, const Rows& rows) {
  if (has_even_scales(operand)) return false;
  const StoredRow row = operand.row(rows[rows.size() / 2]);
  ScaleSpan span;
  for (int64_t group = 0; group < operand.groups(); ++group) span.add(row.scale(group));
  return span.most > 32 * span.least;
}

int64_t stretch_of(const Tile& tile) {
  const bool is_spread = has_spread_scales(tile.item.stored_a(), tile.rows) ||
                         has_spread_scales(tile.item.stored_b(), tile.columns);
  const auto enough = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tile.item.depth())));
  return std::clamp<int64_t>(enough, 32, is_spread ? 32 : kLongestStretch);
}

// The error of a block's additions must stay small beside the bound, which grows with the depth.
int64_t block_of(int64_t depth, int64_t stretch) {
  const auto share = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(depth / 16)));
  return std::clamp<int64_t>(share, 8, std::min<int64_t>(stretch, depth < 2048 ? 32 : 64));
}

int16_t top_half(float value) { return static_cast<int16_t>(std::bit_cast<int32_t>(value) >> 16); }

}  // namespace

bool has_even_scales(const StoredOperand& operand) {
  return operand.group_size() % kLongestStretch == 0 || operand.groups() == 1;
}

// For short sums, the error of long blocks would be too near their bound.
Cuts::Cuts(const Tile& tile)
    : depth(tile.item.depth()),
      is_in_bf16(depth >= 4 * kLongestStretch && fits_bf16(tile.item.stored_a(), tile.a) &&
                 fits_bf16(tile.item.stored_b(), tile.b) && can_use_amx()),
      stretch(is_in_bf16 ? kLongestStretch : stretch_of(tile)),
      block(is_in_bf16 ? stretch : block_of(depth, stretch)),
      stretches(ceil_div(depth, stretch)) {}

void PackedRow::pack(int64_t stretch, int64_t count, const Frame& frame) {
  vectorized([this, stretch, count, frame] {
    constexpr float kMost = (1 << kIntegerBits) - 1;
    constexpr float kWhole = 0x1p23F;  // adding it leaves the nearest whole number in the low bits
    for (int64_t k = 0; k < count; ++k) {
      const float value = elements[k] * scales[k] * frame.per_unit;
      const float size = std::max(std::fabs(elements[k]), +frame.floor);
      values[k] = std::fabs(value) < kDust ? 0 : value;
      sizes[k] = (elements[k] == 0 ? 0 : size) * std::fabs(scales[k]) * frame.per_unit;
    }
    for (int64_t first = 0; first < count; first += stretch) {
      auto most_bits = std::bit_cast<int32_t>(kDust);
      for (int64_t k = first; k < first + stretch; ++k)
        most_bits = std::max(most_bits, std::bit_cast<int32_t>(sizes[k]));
      const float unit = std::bit_cast<float>(most_bits & kExponentField) * (2.0F / (1 << kIntegerBits));
      const auto most = std::bit_cast<float>(most_bits);
      const float per_weight = 1 / unit;
      const float per_most = 1 / most;
      int32_t total = 0;
      int32_t cut = frame.has_dust ? 1 : 0;
      for (int64_t k = first; k < first + stretch; ++k) {
        const float weight = sizes[k] * per_weight;
        const auto whole = static_cast<int32_t>(weight);
        const float share = values[k] * per_most;
        total += whole;
        cut |= static_cast<float>(whole) == weight ? 0 : 1;
        weights[k] = static_cast<int16_t>(whole);
        squares[k] = static_cast<int16_t>(std::bit_cast<int32_t>((share * share * kMost) + kWhole));
      }
      stretches[first / stretch] = {1, unit, most < 0x1p-24F ? 0 : most * most / kMost,
                                    static_cast<float>(total), static_cast<float>(cut)};
    }
  });
}

void PackedRow::pack_in_bf16(int64_t count, const Frame& frame, bool is_even) {
  for (int64_t first = 0; first < count; first += kLongestStretch) {
    const float scale = scales[first];
    const float power = is_even && scale != 0 ? static_cast<float>(power_of_two(leading_bit(scale))) : 0;
    const float unit = is_even && scale != 0 ? scale / power : 1;
    stretches[first / kLongestStretch] = {unit, std::fabs(unit), unit * unit, 0, 0};
    vectorized([this, first, frame, is_even, power] {
      for (int64_t k = first; k < first + kLongestStretch; ++k) {
        const float own = scales[k];
        const float factor = is_even ? power : own;
        const float value = elements[k] * factor * frame.per_unit;
        const float size = std::max(std::fabs(elements[k]), +frame.floor);
        short_values[k] = top_half(value);
        weights[k] = top_half((elements[k] == 0 ? 0 : size) * std::fabs(factor) * frame.per_unit);
        // The factor makes up for what cutting loses on average.
        squares[k] = top_half(value * value * (1 + 0x1p-9F));
      }
    });
  }
}

}  // namespace fpconform
