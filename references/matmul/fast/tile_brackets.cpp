#include "references/matmul/fast/tile_brackets.h"

namespace fpconform {
namespace {

double grain_at(int bit) { return std::abs(bit) < kNonzeroLimit ? power_of_two(bit) : kInfinity; }

// A limit on weights, in grains. A bound that is never 0 has one far below the range of float64.
double in_lowest_bits(int limit) { return limit < 0 ? 0 : power_of_two(limit); }

}  // namespace

bool can_bracket(const MatmulItem& item) {
  for (const char* name : {"c", "bias"}) {
    // F32 does not hold every such addend.
    const Tensor* const addends = item.problem().find_input(name);
    if (addends != nullptr && addends->format().is_integer() && addends->format().bits() > 24) return false;
  }
  const double factor = item.alpha() * item.scale_out();
  return item.declaration().sums != SumCheck::bit_exact && item.depth() <= 1 << 22 && factor != 0 &&
         std::isfinite(factor + item.bound().relative(item.depth() + 2));
}

TileBrackets::TileBrackets(const Tile& tile, Squares squares)
    : tile_(tile),
      item_(tile.item),
      sums_(tile, squares),
      relative_(item_.bound(), item_.depth()),
      is_all_in_range_(tile.is_all_in_range()) {
  for (const RowStatistics& column : tile.b) {
    finest_.push_back(grain_at(column.lowest));
    coarsest_.push_back(grain_at(column.coarsest));
    nonzero_.push_back(column.nonzero);
  }
}

void TileBrackets::bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) {
  if (item_.has_addends())
    item_.decode_addends(tile_.rows[i], tile_.columns[first], count, c_.data(), bias_.data());
  weigh(i, first, count);
  count_terms(i, first, count);
  find_witnesses(i, first, count);
  brackets.may_overflow = surely_may_overflow(count);
  vectorized([this, &brackets, count, chain_limit = in_lowest_bits(item_.bound().chain_limit(0)),
              sum_limit = in_lowest_bits(item_.bound().sum_limit(0)),
              narrow_largest = brackets.may_overflow ? kInfinity : item_.narrow_largest(),
              float64_error = item_.float64_error_of(1)] {
    for (int64_t j = 0; j < count; ++j) {
      // Then f32 has held every product and every sum too.
      const bool is_exact = heavy_[j] < least_grain_[j] * chain_limit;
      const double relative = most_relative_[j];
      const double most = is_exact ? 0 : relative * heavy_[j];
      const double lost = least_relative_[j] * light_[j];
      const double least = light_[j] >= most_grain_[j] * sum_limit ? lost : 0;
      const double inexact_doubt = doubt_[j] + (float64_error * (heavy_[j] + most));
      const double value = value_[j];
      brackets.set(j, heavy_[j] * (1 + relative) > narrow_largest ? kNan : value,
                   is_exact ? dust_[j] : dust_[j] + inexact_doubt, least, most);
    }
  });
  const double relative = is_all_in_range_ ? 0 : relative_(item_.depth() + 2);
  for (int64_t j = 0; !is_all_in_range_ && j < count; ++j) {
    if (!item_.clearly_in_range(tile_.a[i].range, tile_.b[first + j].range, {c_[j], bias_[j]}, relative))
      brackets.exact[j] = kNan;
  }
}

bool TileBrackets::surely_may_overflow(int64_t count) const {
  const Encoding& encoding = item_.encoding();
  return encoding.format->has_infinity() && encoding.overflow == Overflow::nonfinite &&
         std::all_of(light_.begin(), light_.begin() + count,
                     [&](double weight) { return item_.may_overflow_when_narrowed(weight, 0); });
}

// MatmulItem::with_epilogue, for both ends.
void TileBrackets::weigh(int64_t i, int64_t first, int64_t count) {
  const int64_t at = (i * sums_.stride) + first;
  const double scale_out = item_.scale_out();
  const double factor = item_.alpha() * scale_out;
  const double gain = sums_.row_units[i] * factor;
  vectorized([this, count, scale_out, gain, values = &sums_.values[at], weights = &sums_.weights[at],
              cut_weights = &sums_.cut_weights[at], units = &sums_.column_units[first],
              row_dust = sums_.row_dust[i], column_dust = &sums_.column_dust[first],
              value_error = sums_.value_error, weight_error = sums_.weight_error,
              subnormal_weight = item_.subnormal_weight()] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      const double unit = gain * units[j];
      const double size = std::fabs(unit);
      const double c = c_[j] * scale_out;
      const double bias = bias_[j] * scale_out;
      const double products = (double{weights[j]} + cut_weights[j]) * size * (1 + weight_error);
      const double heavy = products + std::fabs(c) + std::fabs(bias);
      const double light = (weights[j] * size * (1 - weight_error)) + std::fabs(c) + std::fabs(bias);
      value_[j] = (values[j] * unit) + c + bias;
      doubt_[j] = value_error * products;
      dust_[j] = (row_dust + column_dust[j]) * size;
      heavy_[j] = heavy + (heavy > 0 ? subnormal_weight : 0);
      light_[j] = light + (light > 0 ? subnormal_weight : 0);
    }
  });
  const double grain = lowest_bit_value(factor);
  vectorized([this, count, scale_out, weights = &sums_.weights[at], finest = &finest_[first],
              coarsest = &coarsest_[first], row_finest = grain * grain_at(tile_.a[i].lowest),
              row_coarsest = grain * grain_at(tile_.a[i].coarsest)] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      const double of_addends =
          std::min(lowest_bit_value(c_[j] * scale_out), lowest_bit_value(bias_[j] * scale_out));
      const double of_any_product = row_coarsest * coarsest[j];
      least_grain_[j] = std::min(row_finest * finest[j], of_addends);
      most_grain_[j] = std::min(weights[j] > 0 ? of_any_product : kInfinity, of_addends);
    }
  });
}

void TileBrackets::count_terms(int64_t i, int64_t first, int64_t count) {
  const int64_t of_a = tile_.a[i].nonzero;
  const int64_t depth = item_.depth();
  const auto set = [&](int64_t j, int64_t addends) {
    least_relative_[j] = relative_(std::max<int64_t>(of_a + nonzero_[first + j] - depth, 0) + addends);
    most_relative_[j] = relative_(std::min(of_a, nonzero_[first + j]) + addends);
  };
  if (item_.has_addends()) {
    for (int64_t j = 0; j < count; ++j) set(j, (c_[j] == 0 ? 0 : 1) + (bias_[j] == 0 ? 0 : 1));
  } else {
    for (int64_t j = 0; j < count; ++j) set(j, 0);
  }
}

// One term with a bit that f32 cannot hold beside the whole weight shows that the bound is not 0.
void TileBrackets::find_witnesses(int64_t i, int64_t first, int64_t count) {
  const double limit = in_lowest_bits(item_.bound().sum_limit(0));
  const double of_factor = lowest_bit_value(item_.alpha() * item_.scale_out());
  for (int64_t j = 0; j < count; ++j) {
    const auto needs_one = [&] { return light_[j] < most_grain_[j] * limit; };
    if (!needs_one() || light_[j] < least_grain_[j] * limit) continue;
    if (std::exchange(surveyed_row_, i) != i)
      scan_row(item_.stored_a(), tile_.rows[i], item_.bound(), lowest_bits_);
    int lowest = kNoBit;
    for (const auto& [k, own] : tile_.b[first + j].finest) lowest = std::min(lowest, own + lowest_bits_[k]);
    most_grain_[j] = std::min(most_grain_[j], of_factor * grain_at(lowest));
    for (const auto& [k, own] : tile_.a[i].finest) {
      if (!needs_one()) break;
      const StoredRow column = item_.stored_b().row(tile_.columns[first + j]);
      most_grain_[j] =
          std::min(most_grain_[j], of_factor * grain_at(own) * lowest_bit_value(column.scaled(k)));
    }
  }
}

}  // namespace fpconform
