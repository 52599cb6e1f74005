#include "references/matmul/fast/tile.h"

#include "references/matmul/single_rounding.h"

namespace fpconform {
namespace {

// A row is decoded in chunks of this many elements, which stay in the first cache.
constexpr int64_t kScannedAtOnce = 2048;
constexpr int32_t kExponentOfNonfinite = 128;

// Returns the exponent of the leading bit. For a subnormal that is too high, which is safe for upper bounds.
int32_t exponent_of(float value) { return ((std::bit_cast<int32_t>(value) >> 23) & 0xFF) - 127; }

// A chunk's share of RowStatistics. Every field has 32 bits, so that the loop over the chunk vectorizes.
struct ChunkStatistics {
  int32_t nonzero = 0;
  int32_t nonfinite = 0;
  int32_t lowest_bit = kNoBit;
  int32_t coarsest_bit = -kNoBit;
  int32_t weight_limit = -kNoBit;
  int32_t largest = 0;       // the bits of an f32, which compare as it does
  int32_t raised = 0;        // the count of elements below the least weight
  int32_t raised_scale = 0;  // the exponent of their largest scale, plus kExponentOfNonfinite
  int32_t range_peak = 0;    // the exponent of RowRange::peak
  int32_t range_lowest = 0;
};

// `floor` is the exponent of the least weight that an element can have.
ChunkStatistics scan_chunk(const float* elements, const float* scales, int64_t count, int32_t floor,
                           int16_t* lowest_bits) {
  return vectorized([=] {
    ChunkStatistics chunk;
    for (int64_t k = 0; k < count; ++k) {
      const int32_t of_element = exponent_of(elements[k]);
      const int32_t of_scale = exponent_of(scales[k]);
      const auto scaled = std::bit_cast<int32_t>(elements[k] * scales[k]);
      // Conditions are masks of all ones or all zeros, since branches would not vectorize.
      const int32_t finite = std::max(of_element, of_scale) < kExponentOfNonfinite ? -1 : 0;
      const int32_t counts = finite & (elements[k] != 0 ? -1 : 0) & (scales[k] != 0 ? -1 : 0);
      const auto if_counts = [counts](int32_t value, int32_t other) {
        return (value & counts) | (other & ~counts);
      };
      const int32_t last_of_element = lowest_bit_of_float(elements[k]);
      const int32_t last_of_scale = lowest_bit_of_float(scales[k]);
      const int32_t lowest = if_counts(last_of_element + last_of_scale, kNoBit);
      lowest_bits[k] = static_cast<int16_t>(lowest);
      chunk.nonzero -= counts;
      chunk.nonfinite += finite + 1;
      chunk.lowest_bit = std::min(chunk.lowest_bit, lowest);
      chunk.coarsest_bit = std::max(chunk.coarsest_bit, if_counts(lowest, -kNoBit));
      // Each of the two factors is below 2^(its exponent + 1).
      chunk.weight_limit =
          std::max(chunk.weight_limit, if_counts(std::max(of_element, floor) + of_scale + 2, -kNoBit));
      chunk.largest = std::max(chunk.largest, counts & scaled & INT32_MAX);
      const int32_t is_raised = counts & ((of_element - floor) >> 31);
      chunk.raised -= is_raised;
      chunk.raised_scale = std::max(chunk.raised_scale, is_raised & (of_scale + kExponentOfNonfinite));
      chunk.range_peak =
          std::max(chunk.range_peak, finite & (std::max(of_element + 1, 0) + std::max(of_scale + 1, 0)));
      chunk.range_lowest =
          std::min(chunk.range_lowest, counts & (std::min(last_of_element, 0) + std::min(last_of_scale, 0)));
    }
    return chunk;
  });
}

double sum_of_fourth_powers(const float* elements, const float* scales, int64_t count) {
  return vectorized([=] {
    return sum_in_lanes(count, [=](int64_t k) {
      const double value = elements[k] * scales[k];
      return (value * value) * (value * value);
    });
  });
}

// Returns the least magnitude that is not zero, or 0 without one, and the greatest magnitude.
std::pair<float, float> extreme_magnitudes(const float* values, int64_t count) {
  return vectorized([=] {
    uint32_t below_least = UINT32_MAX;
    uint32_t most = 0;
    for (int64_t k = 0; k < count; ++k) {
      const uint32_t size = std::bit_cast<uint32_t>(values[k]) & INT32_MAX;
      // A zero wraps around to the top, where it does not count.
      below_least = std::min(below_least, size - 1);
      most = std::max(most, size);
    }
    return std::pair(std::bit_cast<float>(below_least + 1), std::bit_cast<float>(most));
  });
}

// Bounds a row's range by the exponents of its extreme elements and scales. Returns nothing unless that takes
// less than half of the range of f32, and so leaves room for the other row, the depth and the epilogue.
std::optional<RowRange> quick_range_of(const StoredOperand& operand, int64_t row) {
  const StoredRow stored = operand.row(row);
  std::array<float, kScannedAtOnce> values;
  int peak = 0;
  int lowest = 0;
  for (const auto& [tensor, start, count] : {std::tuple{stored.data, stored.first, operand.depth()},
                                             {stored.scales, stored.first_scale, operand.groups()}}) {
    int top = 0;
    int bottom = 0;
    for (int64_t first = 0; tensor != nullptr && first < count; first += kScannedAtOnce) {
      const int64_t length = std::min(kScannedAtOnce, count - first);
      decode_run(*tensor, start + first, length, values.data());
      const auto [least, most] = extreme_magnitudes(values.data(), length);
      const int fraction_bits =
          tensor->format().is_codebook() ? kF32.fraction_bits : tensor->format().fraction_bits;
      top = std::max(top, exponent_of(most) + 1);
      if (least != 0) bottom = std::min(bottom, exponent_of(least) - fraction_bits);
    }
    peak += top;
    lowest += bottom;
  }
  return peak < 40 && lowest > -72 ? std::optional(RowRange{power_of_two(peak), lowest}) : std::nullopt;
}

RowRange widest_of(std::span<const RowStatistics> rows) {
  RowRange all;
  for (const RowStatistics& row : rows) all.widen(row.range);
  return all;
}

// The operand with fewer rows always gets a full scan. That costs little, and its tight range leaves more
// room for the other's loose one.
ScannedRows scan_beside(const MatmulItem& item, const StoredOperand& operand, const Rows& rows,
                        const Rows& other, Scan scan) {
  return scan_rows(operand, rows, item.bound(), rows.size() <= other.size() ? Scan::full : scan);
}

}  // namespace

RowStatistics scan_row(const StoredOperand& operand, int64_t row, const SumBound& bound,
                       std::vector<int16_t>& lowest_bits) {
  const int64_t depth = operand.depth();
  lowest_bits.resize(static_cast<size_t>(depth));
  RowStatistics statistics;
  auto& [range, nonfinite, finite] = statistics;
  const int32_t floor = leading_bit(bound.weight_floor(operand.format()));
  const int64_t quarter = round_up(ceil_div(depth, std::ssize(finite.finest)), 32);
  std::array<float, kScannedAtOnce> elements;
  std::array<float, kScannedAtOnce> scales;
  for (int64_t first = 0, count = 0; first < depth; first += count) {
    count = std::min({kScannedAtOnce, depth - first, quarter - (first % quarter)});
    operand.decode(row, first, count, elements.data(), scales.data());
    int16_t* const bits = &lowest_bits[first];
    const ChunkStatistics chunk = scan_chunk(elements.data(), scales.data(), count, floor, bits);
    range.widen({power_of_two(chunk.range_peak), chunk.range_lowest});
    finite.count += chunk.nonzero;
    finite.lowest_bit = std::min(finite.lowest_bit, chunk.lowest_bit);
    finite.coarsest_bit = std::max(finite.coarsest_bit, chunk.coarsest_bit);
    finite.weight_limit = std::max(finite.weight_limit, chunk.weight_limit);
    finite.largest = std::max(finite.largest, double{std::bit_cast<float>(chunk.largest)});
    finite.fourth_powers += sum_of_fourth_powers(elements.data(), scales.data(), count);
    if (chunk.raised > 0)
      finite.raised += chunk.raised * power_of_two(floor + chunk.raised_scale - kExponentOfNonfinite + 1);
    if (FiniteElements::Finest& finest = finite.finest[first / quarter]; chunk.lowest_bit < finest.lowest_bit)
      finest = {first + (std::find(bits, bits + count, chunk.lowest_bit) - bits), chunk.lowest_bit};
    for (int64_t k = 0; chunk.nonfinite > 0 && k < count; ++k) {
      nonfinite.has_nan = nonfinite.has_nan || std::isnan(elements[k]) || std::isnan(scales[k]);
      nonfinite.has_infinite_scale = nonfinite.has_infinite_scale || std::isinf(scales[k]);
      if (std::isinf(elements[k])) nonfinite.infinities.push_back(first + k);
    }
  }
  return statistics;
}

ScannedRows scan_rows(const StoredOperand& operand, const Rows& rows, const SumBound& bound, Scan scan) {
  auto scanned = std::make_shared<std::vector<RowStatistics>>();
  scanned->reserve(rows.size());
  std::vector<int16_t> bits;
  // A running sum in f16 has no room for a loose range.
  const bool may_be_quick = scan == Scan::quick && bound.largest() >= max_value(kF32);
  for (const int64_t row : rows) {
    const std::optional<RowRange> range = may_be_quick ? quick_range_of(operand, row) : std::nullopt;
    scanned->push_back(range ? RowStatistics{*range} : scan_row(operand, row, bound, bits));
  }
  return scanned;
}

bool can_bracket(const MatmulItem& item) {
  for (const char* name : {"c", "bias"}) {
    const Tensor* const addends = item.problem().find_input(name);
    if (addends != nullptr && addends->format().is_integer() && addends->format().bits() > 24) return false;
  }
  const double factor = item.alpha() * item.scale_out();
  return item.declaration().sums != SumCheck::bit_exact && item.depth() <= 1 << 22 && factor != 0 &&
         !may_exclude_exact_value(item) && std::isfinite(factor + item.bound().relative(item.depth() + 2));
}

Tile::Tile(const MatmulItem& of, Rows of_a, Rows of_b, ScannedRows scan_of_a, ScannedRows scan_of_b)
    : item(of),
      rows(std::move(of_a)),
      columns(std::move(of_b)),
      a(*scan_of_a),
      b(*scan_of_b),
      scans_{std::move(scan_of_a), std::move(scan_of_b)} {}

Tile::Tile(const MatmulItem& of, const Rows& of_a, const Rows& of_b, Scan scan)
    : Tile(of, of_a, of_b, scan_beside(of, of.stored_a(), of_a, of_b, scan),
           scan_beside(of, of.stored_b(), of_b, of_a, scan)) {}

void Tile::decode_addends(int64_t i, int64_t first, int64_t count, AddendRun& addends) const {
  // Neighbouring columns are decoded together, and scattered ones singly.
  const int64_t step = columns[first + count - 1] == columns[first] + count - 1 ? count : 1;
  for (int64_t j = 0; item.has_addends() && j < count; j += step)
    item.decode_addends(rows[i], columns[first + j], step, &addends.c[j], &addends.bias[j]);
}

// The test of one output is monotonic, so it is enough to try the widest rows with the two extreme addends:
// the largest magnitude, which may overflow, and the lowest bit, which may underflow.
bool Tile::is_all_in_range() const {
  if (is_all_in_range_) return *is_all_in_range_;
  double largest = 0;
  double lowest = item.has_addends() ? 1 : 0;
  // A bias is the same in every row.
  const int64_t distinct_rows = item.problem().find_input("c") == nullptr ? 1 : height();
  AddendRun run;
  for (int64_t i = 0; item.has_addends() && i < distinct_rows; ++i) {
    for (int64_t first = columns.front(); first <= columns.back(); first += kRun) {
      const int64_t count = std::min(kRun, columns.back() + 1 - first);
      item.decode_addends(rows[i], first, count, run.c.data(), run.bias.data());
      for (const float* addends : {run.c.data(), run.bias.data()}) {
        vectorized([&, addends, count] {
          const auto size = [&](int64_t j) {
            return std::fabs(addends[j]) < kInfinity ? std::fabs(double{addends[j]}) : 0;
          };
          largest = max_in_lanes(count, largest, size);
          lowest = -max_in_lanes(count, -lowest, [&](int64_t j) { return -lowest_bit_value(size(j)); });
        });
      }
    }
  }
  // TileEstimates asks with a relative error of 1, and TileBrackets with that of the bound.
  const double relative = std::max(item.bound().relative(item.depth() + 2), 1.0);
  const auto holds = [&, of_a = widest_of(a), of_b = widest_of(b)](double addend) {
    return item.clearly_in_range(of_a, of_b, {addend, addend}, relative);
  };
  return is_all_in_range_.emplace(holds(largest) && holds(lowest));
}

}  // namespace fpconform
