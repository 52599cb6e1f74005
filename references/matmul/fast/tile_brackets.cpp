#include "references/matmul/fast/tile_brackets.h"

#include "references/matmul/single_rounding.h"

namespace fpconform {
namespace {

// Like lowest_bit_value, this is infinite where there is no bit.
double value_of_bit(int bit) { return std::abs(bit) < kNonzeroLimit ? power_of_two(bit) : kInfinity; }

// Turns a limit of SumBound into a multiple of the terms' lowest bit. A negative one says that no sum is
// exact.
double multiple_of_lowest_bit(int limit) { return limit < 0 ? 0 : power_of_two(limit); }

double coarsest_if_full(const FiniteElements& row, int64_t depth) {
  return row.count == depth ? value_of_bit(row.coarsest_bit) : kInfinity;
}

}  // namespace

TileBrackets::TileBrackets(const Tile& tile)
    : tile_(tile), item_(tile.item), sums_(tile), relative_(item_.bound(), item_.depth()), products_(item_) {
  for (const RowStatistics& column : tile.b) {
    columns_.lowest_bit.push_back(value_of_bit(column.finite.lowest_bit));
    columns_.coarsest_bit.push_back(value_of_bit(column.finite.coarsest_bit));
    columns_.coarsest_if_full.push_back(coarsest_if_full(column.finite, item_.depth()));
    columns_.nonzero.push_back(column.finite.count);
    columns_.finest.push_back(column.finite.finest);
  }
}

void TileBrackets::bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) {
  row_ = i;
  first_ = first;
  tile_.decode_addends(i, first, count, addends_);
  find_values_and_weights(i, first, count);
  limit_relative_errors(i, first, count);
  limit_lowest_bits(i, first, count);
  look_for_low_bits(i, first, count);
  brackets.may_overflow = all_may_overflow(count);
  vectorized([this, &brackets, count, chain_limit = multiple_of_lowest_bit(item_.bound().chain_limit(0)),
              sum_limit = multiple_of_lowest_bit(item_.bound().sum_limit(0)),
              narrow_largest = brackets.may_overflow ? kInfinity : item_.narrow_largest(),
              float64_error = item_.float64_error_of(1)] {
    for (int64_t j = 0; j < count; ++j) {
      // The bound is surely 0 if the largest weight fits a chain beside the finest bit. Then our f32 products
      // and sums were exact too.
      const bool is_exact = weight_.most[j] < lowest_bit_.least[j] * chain_limit;
      const double relative = relative_error_.most[j];
      const double most = is_exact ? 0 : relative * weight_.most[j];
      // The bound is surely not 0 if even the least weight is too large for f32 beside the coarsest bit.
      const double if_inexact = relative_error_.least[j] * weight_.least[j];
      const double least = weight_.least[j] >= lowest_bit_.most[j] * sum_limit ? if_inexact : 0;
      const double rounding = values_.rounding_error[j] + (float64_error * (weight_.most[j] + most));
      const double value = values_.value[j];
      radius_.least[j] = least;
      radius_.most[j] = most;
      // NaN leaves an output open. Here that is one which may or may not overflow a declared 16-bit step.
      brackets.set(j, weight_.most[j] * (1 + relative) > narrow_largest ? kNan : value,
                   is_exact ? values_.flush_error[j] : values_.flush_error[j] + rounding, least, most);
    }
  });
  if (tile_.is_all_in_range()) return;
  const double relative = relative_(item_.depth() + 2);
  for (int64_t j = 0; j < count; ++j) {
    const Addends addends{addends_.c[j], addends_.bias[j]};
    if (!item_.clearly_in_range(tile_.a[i].range, tile_.b[first + j].range, addends, relative))
      brackets.exact[j] = kNan;
  }
}

// The f32 sum's error is a few percent of the bound, and is what leaves most of the open outputs open.
bool TileBrackets::narrow(int64_t at, Brackets& brackets) {
  if (!std::isfinite(brackets.exact[at]) || radius_.least[at] == 0) return false;
  const double scale_out = item_.scale_out();
  const double products = products_.quick_sum(tile_.rows[row_], tile_.columns[first_ + at]);
  const double value = (products * (item_.alpha() * scale_out)) + (addends_.c[at] * scale_out) +
                       (addends_.bias[at] * scale_out);
  const double error = (RowProducts::kQuickError * weight_.most[at]) +
                       item_.float64_error_of(weight_.most[at] + radius_.most[at]);
  brackets.set(at, value, error, radius_.least[at], radius_.most[at]);
  return true;
}

// Returns true if every output of the run may surely be infinite or NaN, which Brackets can say of a whole
// run.
bool TileBrackets::all_may_overflow(int64_t count) const {
  const Encoding& encoding = item_.encoding();
  return encoding.format->has_infinity() && encoding.overflow == Overflow::nonfinite &&
         std::all_of(weight_.least.begin(), weight_.least.begin() + count,
                     [&](double weight) { return item_.may_overflow_when_narrowed(weight, 0); });
}

// Undoes the division of the rows, and applies MatmulItem::with_epilogue to both limits of the weight.
void TileBrackets::find_values_and_weights(int64_t i, int64_t first, int64_t count) {
  const int64_t at = (i * sums_.stride) + first;
  const double scale_out = item_.scale_out();
  vectorized([this, count, scale_out, row_factor = sums_.rows.powers[i] * (item_.alpha() * scale_out),
              values = &sums_.values[at], weights = &sums_.weights[at], losses = &sums_.truncation_losses[at],
              powers = &sums_.columns.powers[first], flushed_in_row = sums_.rows.flush_errors[i],
              flushed_in_column = &sums_.columns.flush_errors[first], value_error = sums_.value_error,
              weight_error = sums_.weight_error, subnormal_weight = item_.subnormal_weight()] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      const double factor = row_factor * powers[j];
      const double size = std::fabs(factor);
      const double c = addends_.c[j] * scale_out;
      const double bias = addends_.bias[j] * scale_out;
      const double most_of_products = (double{weights[j]} + losses[j]) * size * (1 + weight_error);
      const double most = most_of_products + std::fabs(c) + std::fabs(bias);
      const double least = (weights[j] * size * (1 - weight_error)) + std::fabs(c) + std::fabs(bias);
      values_.value[j] = (values[j] * factor) + c + bias;
      values_.rounding_error[j] = value_error * most_of_products;
      values_.flush_error[j] = (flushed_in_row + flushed_in_column[j]) * size;
      weight_.most[j] = most + (most > 0 ? subnormal_weight : 0);
      weight_.least[j] = least + (least > 0 ? subnormal_weight : 0);
    }
  });
}

// The relative error grows with the count of terms that are not zero. If two rows have p and q such elements,
// at least p + q - K of them meet, and at most min(p, q).
void TileBrackets::limit_relative_errors(int64_t i, int64_t first, int64_t count) {
  const int64_t of_row = tile_.a[i].finite.count;
  const int64_t depth = item_.depth();
  // A sum that rounds once has no bound around it.
  int64_t most_rounded_once = may_round_once(item_, 2) ? 2 : -1;
  if (may_round_once(item_, depth + 2)) most_rounded_once = depth + 2;
  const auto set = [&](int64_t j, int64_t addends) {
    const int64_t of_column = columns_.nonzero[first + j];
    const int64_t fewest = std::max<int64_t>(of_row + of_column - depth, 0) + addends;
    relative_error_.least[j] = fewest <= most_rounded_once ? 0 : relative_(fewest);
    relative_error_.most[j] = relative_(std::min(of_row, of_column) + addends);
  };
  if (item_.has_addends()) {
    for (int64_t j = 0; j < count; ++j)
      set(j, (addends_.c[j] == 0 ? 0 : 1) + (addends_.bias[j] == 0 ? 0 : 1));
    return;
  }
  // Most columns have as many such elements as the first, since they have no zero at all.
  set(0, 0);
  vectorized([this, count] {
    for (Run<double>* each : {&relative_error_.least, &relative_error_.most})
      std::fill_n(each->begin(), count, double{each->front()});
  });
  const int64_t* const of_columns = &columns_.nonzero[first];
  for (int64_t j = 1, usual = of_columns[0]; j < count; ++j) {
    if (of_columns[j] != usual) set(j, 0);
  }
}

// A product's lowest bit is the product of its factors' lowest bits. So none is lower than that of the rows'
// two finest elements, and none is higher than that of their two coarsest. If one row has no zero, the
// other's finest element meets one of its elements, and that product's bit is lower still.
void TileBrackets::limit_lowest_bits(int64_t i, int64_t first, int64_t count) {
  const double of_factor = lowest_bit_value(item_.alpha() * item_.scale_out());
  vectorized([this, count, scale_out = item_.scale_out(),
              weights = &sums_.weights[(i * sums_.stride) + first], finest = &columns_.lowest_bit[first],
              coarsest = &columns_.coarsest_bit[first], of_full = &columns_.coarsest_if_full[first],
              of_full_row = of_factor * coarsest_if_full(tile_.a[i].finite, item_.depth()),
              row_finest = of_factor * value_of_bit(tile_.a[i].finite.lowest_bit),
              row_coarsest = of_factor * value_of_bit(tile_.a[i].finite.coarsest_bit)] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      const double of_addends = std::min(lowest_bit_value(addends_.c[j] * scale_out),
                                         lowest_bit_value(addends_.bias[j] * scale_out));
      const double of_any_product = row_coarsest * coarsest[j];
      const double of_finest = std::min(row_finest * of_full[j], of_full_row * finest[j]);
      lowest_bit_.least[j] = std::min(row_finest * finest[j], of_addends);
      // Only a positive weight proves that there is a product at all.
      const double of_products = std::min(weights[j] > 0 ? of_any_product : kInfinity, of_finest);
      lowest_bit_.most[j] = std::min(of_products, of_addends);
    }
  });
}

// Ordinary rows hold some round numbers, so their coarsest bits often leave it open whether the bound is 0.
// One term with a bit that f32 cannot hold beside the whole weight proves that it is not. The likeliest such
// terms are those of each row's finest elements, so this function tries them.
void TileBrackets::look_for_low_bits(int64_t i, int64_t first, int64_t count) {
  const double limit = multiple_of_lowest_bit(item_.bound().sum_limit(0));
  // The search is needed where the sum may be exact beside the one limit, and can succeed where it is not
  // beside the other.
  const auto is_open = [this, limit](int64_t j) {
    return one_if(weight_.least[j] < lowest_bit_.most[j] * limit) *
           one_if(!(weight_.least[j] < lowest_bit_.least[j] * limit));
  };
  const auto any_is_open = [&] { return vectorized([=] { return sum_in_lanes(count, is_open); }) > 0; };
  if (!any_is_open()) return;
  try_finest_of_columns(i, first, count);
  if (!any_is_open()) return;
  const double of_factor = lowest_bit_value(item_.alpha() * item_.scale_out());
  for (int64_t j = 0; j < count; ++j) {
    for (const auto& [k, bit] : tile_.a[i].finite.finest) {
      if (is_open(j) == 0) break;
      const StoredRow column = item_.stored_b().row(tile_.columns[first + j]);
      lowest_bit_.most[j] =
          std::min(lowest_bit_.most[j], of_factor * value_of_bit(bit) * lowest_bit_value(column.scaled(k)));
    }
  }
}

void TileBrackets::try_finest_of_columns(int64_t i, int64_t first, int64_t count) {
  if (std::exchange(scanned_row_, i) != i)
    scan_row(item_.stored_a(), tile_.rows[i], item_.bound(), bits_of_scanned_row_);
  const double of_factor = lowest_bit_value(item_.alpha() * item_.scale_out());
  const int16_t* const bits = bits_of_scanned_row_.data();
  for (int64_t j = 0; j < count; ++j) {
    int lowest = kNoBit;
#pragma GCC unroll 4
    for (const auto& [k, bit] : columns_.finest[first + j]) lowest = std::min(lowest, bit + bits[k]);
    lowest_bit_.most[j] = std::min(lowest_bit_.most[j], of_factor * value_of_bit(lowest));
  }
}

}  // namespace fpconform
