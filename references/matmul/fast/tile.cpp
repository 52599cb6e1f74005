#include "references/matmul/fast/tile.h"

#include <numeric>

#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

constexpr int64_t kSurveyedAtOnce = 2048;
constexpr int32_t kNotFinite = 128;

// That of the leading bit, or more for a subnormal.
int32_t exponent_of(float value) { return ((std::bit_cast<int32_t>(value) >> 23) & 0xFF) - 127; }

struct PieceFacts {
  int32_t nonzero = 0;
  int32_t nonfinite = 0;
  int32_t lowest = kNoBit;
  int32_t coarsest = -kNoBit;
  int32_t top = -kNoBit;
  int32_t peak = 0;
  int32_t lowest_fraction = 0;
};

PieceFacts survey_piece(const float* elements, const float* scales, int64_t count, int32_t floor,
                        int16_t* bits) {
  return vectorized([=] {
    PieceFacts piece;
    for (int64_t k = 0; k < count; ++k) {
      const int32_t of_element = exponent_of(elements[k]);
      const int32_t of_scale = exponent_of(scales[k]);
      const int32_t finite = std::max(of_element, of_scale) < kNotFinite ? -1 : 0;
      const int32_t counts = finite & (elements[k] != 0 ? -1 : 0) & (scales[k] != 0 ? -1 : 0);
      const auto if_counts = [counts](int32_t value, int32_t other) {
        return (value & counts) | (other & ~counts);
      };
      const int32_t last_of_element = lowest_bit_of_float(elements[k]);
      const int32_t last_of_scale = lowest_bit_of_float(scales[k]);
      const int32_t lowest = if_counts(last_of_element + last_of_scale, kNoBit);
      bits[k] = static_cast<int16_t>(lowest);
      piece.nonzero -= counts;
      piece.nonfinite += finite + 1;
      piece.lowest = std::min(piece.lowest, lowest);
      piece.coarsest = std::max(piece.coarsest, if_counts(lowest, -kNoBit));
      piece.top = std::max(piece.top, if_counts(std::max(of_element, floor) + of_scale + 2, -kNoBit));
      piece.peak = std::max(piece.peak, finite & (std::max(of_element + 1, 0) + std::max(of_scale + 1, 0)));
      piece.lowest_fraction = std::min(piece.lowest_fraction,
                                       counts & (std::min(last_of_element, 0) + std::min(last_of_scale, 0)));
    }
    return piece;
  });
}

// Of the magnitudes that are not zero, as bits.
std::pair<uint32_t, uint32_t> extremes_of(const float* values, int64_t count) {
  return vectorized([=] {
    uint32_t below_least = UINT32_MAX;
    uint32_t most = 0;
    for (int64_t k = 0; k < count; ++k) {
      const uint32_t size = std::bit_cast<uint32_t>(values[k]) & INT32_MAX;
      below_least = std::min(below_least, size - 1);
      most = std::max(most, size);
    }
    return std::pair(below_least + 1, most);
  });
}

// From the exponents alone. Nothing unless that is plainly far from the ends of f32.
std::optional<RowRange> plain_range_of(const StoredOperand& operand, int64_t row) {
  const StoredRow own = operand.row(row);
  std::array<float, kSurveyedAtOnce> values;
  int peak = 0;
  int lowest = 0;
  for (const auto& [tensor, start, count] :
       {std::tuple{own.data, own.first, operand.depth()}, {own.scales, own.first_scale, operand.groups()}}) {
    int top = 0;
    int bottom = 0;
    for (int64_t first = 0; tensor != nullptr && first < count; first += kSurveyedAtOnce) {
      const int64_t length = std::min(kSurveyedAtOnce, count - first);
      decode_run(*tensor, start + first, length, values.data());
      const auto [least, most] = extremes_of(values.data(), length);
      const int fraction_bits =
          tensor->format().is_codebook() ? kF32.fraction_bits : tensor->format().fraction_bits;
      top = std::max(top, exponent_of(std::bit_cast<float>(most)) + 1);
      if (least != 0) bottom = std::min(bottom, exponent_of(std::bit_cast<float>(least)) - fraction_bits);
    }
    peak += top;
    lowest += bottom;
  }
  return peak < 40 && lowest > -72 ? std::optional(RowRange{true, power_of_two(peak), lowest}) : std::nullopt;
}

RowRange widest_of(std::span<const RowStatistics> rows) {
  RowRange all;
  for (const RowStatistics& row : rows)
    all = {true, std::max(all.peak, row.range.peak), std::min(all.lowest, row.range.lowest)};
  return all;
}

// Its full survey costs little, and leaves more room for the other's range.
Scan survey_of_smaller(const Rows& own, const Rows& other, Scan survey) {
  return own.size() <= other.size() ? Scan::full : survey;
}

double weight_of(double element, double scale, double floor) {
  const double size = std::fabs(element);
  return (element == 0 ? 0 : std::max(size, floor)) * std::fabs(scale);
}

}  // namespace

RowStatistics scan_row(const StoredOperand& operand, int64_t row, const SumBound& bound,
                       std::vector<int16_t>& lowest_bits) {
  const int64_t depth = operand.depth();
  lowest_bits.resize(static_cast<size_t>(depth));
  RowStatistics facts;
  const int32_t floor = leading_bit(bound.weight_floor(operand.format()));
  const int64_t quarter = round_up(ceil_div(depth, std::ssize(facts.finest)), 32);
  std::array<float, kSurveyedAtOnce> elements;
  std::array<float, kSurveyedAtOnce> scales;
  for (int64_t first = 0, count = 0; first < depth; first += count) {
    count = std::min({kSurveyedAtOnce, depth - first, quarter - (first % quarter)});
    operand.decode(row, first, count, elements.data(), scales.data());
    int16_t* const bits = &lowest_bits[first];
    const PieceFacts piece = survey_piece(elements.data(), scales.data(), count, floor, bits);
    facts.nonzero += piece.nonzero;
    facts.lowest = std::min(facts.lowest, piece.lowest);
    facts.coarsest = std::max(facts.coarsest, piece.coarsest);
    facts.top = std::max(facts.top, piece.top);
    facts.range = {facts.range.finite && piece.nonfinite == 0,
                   std::max(facts.range.peak, power_of_two(piece.peak)),
                   std::min(facts.range.lowest, piece.lowest_fraction)};
    if (RowStatistics::Witness& finest = facts.finest[first / quarter]; piece.lowest < finest.lowest)
      finest = {first + (std::find(bits, bits + count, piece.lowest) - bits), piece.lowest};
    for (int64_t k = 0; piece.nonfinite > 0 && k < count; ++k) {
      facts.has_nan = facts.has_nan || std::isnan(elements[k]) || std::isnan(scales[k]);
      facts.has_infinite_scale = facts.has_infinite_scale || std::isinf(scales[k]);
      if (std::isinf(elements[k])) facts.infinities.push_back(first + k);
    }
  }
  return facts;
}

ScannedRows scan_rows(const StoredOperand& operand, const Rows& rows, const SumBound& bound, Scan survey) {
  auto facts = std::make_shared<std::vector<RowStatistics>>();
  facts->reserve(rows.size());
  std::vector<int16_t> bits;
  const bool may_be_quick = survey == Scan::quick && bound.largest() >= max_value(kF32);
  for (const int64_t row : rows) {
    const std::optional<RowRange> range = may_be_quick ? plain_range_of(operand, row) : std::nullopt;
    facts->push_back(range ? RowStatistics{*range} : scan_row(operand, row, bound, bits));
  }
  return facts;
}

Tile::Tile(const MatmulItem& of, Rows of_a, Rows of_b, ScannedRows facts_of_a, ScannedRows facts_of_b)
    : item(of),
      rows(std::move(of_a)),
      columns(std::move(of_b)),
      scans{std::move(facts_of_a), std::move(facts_of_b)},
      a(*scans[0]),
      b(*scans[1]) {}

Tile::Tile(const MatmulItem& of, const Rows& of_a, const Rows& of_b, Scan survey)
    : Tile(of, of_a, of_b, scan_rows(of.stored_a(), of_a, of.bound(), survey_of_smaller(of_a, of_b, survey)),
           scan_rows(of.stored_b(), of_b, of.bound(), survey_of_smaller(of_b, of_a, survey))) {}

bool Tile::is_all_in_range() const {
  const double relative = std::max(item.bound().relative(item.depth() + 2), 1.0);
  const auto holds = [&, of_a = widest_of(a), of_b = widest_of(b)](double addend) {
    return item.clearly_in_range(of_a, of_b, {addend, addend}, relative);
  };
  if (!item.has_addends()) return holds(0);
  double largest = 0;
  double finest = 1;
  Run<float> c;
  Run<float> bias;
  for (const int64_t row : rows) {
    for (int64_t first = columns.front(); first <= columns.back(); first += kRun) {
      const int64_t count = std::min(kRun, columns.back() + 1 - first);
      item.decode_addends(row, first, count, c.data(), bias.data());
      for (const float* addends : {c.data(), bias.data()}) {
        vectorized([&, addends, count] {
          const auto size = [&](int64_t i) {
            return std::fabs(addends[i]) < kInfinity ? std::fabs(double{addends[i]}) : 0;
          };
          largest = max_in_lanes(count, largest, size);
          finest = -max_in_lanes(count, -finest, [&](int64_t i) { return -lowest_bit_value(size(i)); });
        });
      }
    }
    if (item.problem().find_input("c") == nullptr) break;
  }
  return holds(largest) && holds(finest);
}

void RowProducts::load(int64_t row, int64_t column) {
  const int64_t depth = item_.depth();
  // Zeros fill the last vector.
  const auto padded = static_cast<size_t>(round_up(depth, kFoldedLanes));
  elements_.resize(padded);
  scales_.resize(padded);
  if (std::exchange(row_, row) != row) {
    item_.stored_a().decode(row, 0, depth, elements_.data(), scales_.data());
    for (std::vector<double>* each : {&values_, &weights_, &grains_}) each->resize(padded);
    vectorized([this, padded, floor = item_.bound().weight_floor(item_.stored_a().format())] {
      for (size_t k = 0; k < padded; ++k) {
        const double value = double{elements_[k]} * scales_[k];
        values_[k] = value;
        weights_[k] = weight_of(elements_[k], scales_[k], floor);
        grains_[k] = lowest_bit_value(value);
      }
    });
  }
  item_.stored_b().decode(column, 0, item_.depth(), elements_.data(), scales_.data());
}

SumOfTerms RowProducts::terms(int64_t row, int64_t column) {
  load(row, column);
  return vectorized([this, floor = item_.bound().weight_floor(item_.stored_b().format())] {
    std::array<double, kFoldedLanes> sums{};
    std::array<double, kFoldedLanes> surplus{};  // Kahan's: what rounding has added to each sum
    std::array<double, kFoldedLanes> weights{};
    std::array<double, kFoldedLanes> counts{};
    std::array<double, kFoldedLanes> grains;
    grains.fill(kInfinity);
    for (int64_t first = 0; first < std::ssize(values_); first += kFoldedLanes) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < kFoldedLanes; ++lane) {
        const int64_t k = first + lane;
        const double value = double{elements_[k]} * scales_[k];
        const double grain = grains_[k] * lowest_bit_value(value);
        const double term = (values_[k] * value) - surplus[lane];
        const double sum = sums[lane] + term;
        surplus[lane] = (sum - sums[lane]) - term;
        sums[lane] = sum;
        weights[lane] += weights_[k] * weight_of(elements_[k], scales_[k], floor);
        counts[lane] += grain < kInfinity ? 1 : 0;
        grains[lane] = grain < grains[lane] ? grain : grains[lane];
      }
    }
    const auto total = [](const auto& lanes) { return std::accumulate(lanes.begin(), lanes.end(), 0.0); };
    const double grain = std::ranges::min(grains);
    return SumOfTerms{total(sums), total(weights), static_cast<int64_t>(total(counts)),
                      grain < kInfinity ? leading_bit(grain) : kNoBit};
  });
}

ProductSums RowProducts::sums(int64_t row, int64_t column) {
  load(row, column);
  return vectorized([this] {
    const auto term = [&](int64_t k) { return values_[k] * (double{elements_[k]} * scales_[k]); };
    return ProductSums{sum_in_lanes(std::ssize(values_), term),
                       sum_in_lanes(std::ssize(values_), [&](int64_t k) { return term(k) * term(k); })};
  });
}

}  // namespace fpconform
