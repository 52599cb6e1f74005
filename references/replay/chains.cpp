#include "references/replay/chains.h"

#include <cmath>

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "framework/tensor.h"
#include "references/numerics/lanes.h"
#include "references/numerics/rounding.h"
#include "references/numerics/vectors.h"
#include "references/units/fused_step.h"

namespace fpconform {
namespace {

// About so many positions are gathered at a time.
constexpr int64_t kGathered = 256;

template <class Visit>
void in_runs(std::span<const int64_t> positions, size_t length, Visit visit) {
  for (size_t first = 0; first < positions.size(); first += length)
    visit(positions.subspan(first, std::min(length, positions.size() - first)));
}

std::vector<float> powers_of(const std::vector<float>& values, const Format& format) {
  const auto least = static_cast<float>(power_of_two(format.min_exponent()));
  std::vector<float> powers(values.size());
  std::ranges::transform(values, powers.begin(), [&](float value) {
    return value == 0 ? 0
                      : std::max(std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7F800000U), least);
  });
  return powers;
}

// Rounds to nearest by Veltkamp's splitting, which vectorizes.
double split_off(double value, double splitter) {
  const double wide = value * splitter;
  return wide - (wide - value);
}

}  // namespace

double keep_bits(double value, int bits, StepRounding rounding) {
  if (is_nearest(rounding)) return split_off(value, power_of_two(52 - bits) + 1);
  return value == 0 ? 0 : round_to_place(value, leading_bit(value) - bits, rounding);
}

Chains::Chains(const Accumulator& accumulator, Factors a, Factors b)
    : accumulator_(accumulator), is_swapped_(a.rows > b.rows) {
  if (is_swapped_) std::swap(a, b);
  format_a_ = a.format;
  format_b_ = b.format;
  rows_ = a.rows;
  columns_ = b.rows;
  padded_columns_ = round_up(columns_, lanes::kChainColumns);
  depth_ = std::ssize(a.values) / rows_;
  const int64_t interval = interval_outside_unit(accumulator);
  step_ = products_of_step(accumulator, *format_a_, *format_b_);
  length_ = interval == 0 ? depth_ : std::min(interval, depth_);
  a_ = std::move(a.values);
  b_.resize(static_cast<size_t>(depth_ * padded_columns_));
  lanes::transpose(b.values.data(), columns_, depth_, b_.data(), padded_columns_);
  if (!accumulator.aligns()) return;
  a_powers_ = powers_of(a_, *format_a_);
  b_powers_ = powers_of(b_, *format_b_);
}

double Chains::cost(const Accumulator& accumulator, const Format& a, const Format& b) {
  if (!accumulator.aligns()) return 1.0 / 8;
  return runs_in_lanes(accumulator, a, b) ? 1.0 / 24 : 1;
}

void Chains::add(std::span<const int64_t> positions, double dither, std::span<double> sums) const {
  if (!accumulator_.aligns()) return add_unaligned(positions, dither, sums);
  const bool in_lanes = runs_in_lanes(accumulator_, *format_a_, *format_b_);
  in_runs(positions, static_cast<size_t>(round_up(kGathered, step_)), [&](std::span<const int64_t> run) {
    in_lanes ? add_in_lanes(run, sums) : add_on_model(run, sums);
  });
}

void Chains::add_exactly(std::span<const int64_t> positions, std::span<double> sums) const {
  constexpr int64_t kWidth = lanes::kChainColumns;
  vectorized([&] {
    for (int64_t j = 0; j < columns_; j += kWidth) {
      // Two rows share each conversion of B. The last row may stand for both.
      for (int64_t i = 0; i < rows_; i += 2) {
        const int64_t next = std::min(i + 1, rows_ - 1);
        std::array<double, kWidth> held{};
        std::array<double, kWidth> held_next{};
        for (const int64_t k : positions) {
          const double factor = a_[(i * depth_) + k];
          const double next_factor = a_[(next * depth_) + k];
          const float* const b = &b_[(k * padded_columns_) + j];
          for (int64_t lane = 0; lane < kWidth; ++lane) {
            held[lane] += factor * b[lane];
            held_next[lane] += next_factor * b[lane];
          }
        }
        for (int64_t lane = 0; lane < std::min(kWidth, columns_ - j); ++lane) {
          sums[place(i, j + lane)] += held[lane];
          if (next != i) sums[place(next, j + lane)] += held_next[lane];
        }
      }
    }
  });
}

void Chains::add(std::span<const int64_t> positions, double dither, std::span<double> sums,
                 const Recording& recording) const {
  // A segment must end between two steps. A unit that aligns gets few and long ones, since each call of its
  // model gathers the operands anew.
  const int64_t step = accumulator_.aligns() && has_model(accumulator_) ? round_up(64, step_) : step_;
  const int64_t length = round_up(std::max<int64_t>(recording.errors.segment_length(), 8), step);
  std::vector<double> exact(sums.size());
  int64_t done = recording.done;
  in_runs(positions, static_cast<size_t>(length), [&](std::span<const int64_t> run) {
    std::ranges::copy(sums, exact.begin());
    add_exactly(run, exact);
    add(run, dither, sums);
    const std::span lost = recording.errors.segment_at(done);
    for (size_t i = 0; i < sums.size(); ++i) lost[i] += (sums[i] - exact[i]) * recording.factors[i];
    done += std::ssize(run);
  });
}

void Chains::add_in_lanes(std::span<const int64_t> positions, std::span<double> sums) const {
  constexpr int64_t kWidth = lanes::kChainColumns;
  const int64_t count = std::ssize(positions);
  std::vector<float> a(static_cast<size_t>(rows_ * count));
  std::vector<float> a_powers(a.size());
  for (int64_t i = 0; i < rows_; ++i) {
    for (int64_t k = 0; k < count; ++k) {
      a[(i * count) + k] = a_[(i * depth_) + positions[k]];
      a_powers[(i * count) + k] = a_powers_[(i * depth_) + positions[k]];
    }
  }
  std::vector<float> b(static_cast<size_t>(kWidth * count));
  std::vector<float> b_powers(b.size());
  for (int64_t j = 0; j < columns_; j += kWidth) {
    for (int64_t k = 0; k < count; ++k) {
      std::copy_n(&b_[(positions[k] * padded_columns_) + j], kWidth, &b[k * kWidth]);
      std::copy_n(&b_powers_[(positions[k] * padded_columns_) + j], kWidth, &b_powers[k * kWidth]);
    }
    const int64_t used = std::min(kWidth, columns_ - j);
    for (int64_t i = 0; i < rows_; ++i) {
      std::array<float, kWidth> held{};
      for (int64_t lane = 0; lane < used; ++lane) held[lane] = static_cast<float>(sums[place(i, j + lane)]);
      lanes::run_narrow_chain({&a[i * count], &a_powers[i * count], b.data(), b_powers.data(), count, step_,
                               accumulator_.result_bits},
                              held.data());
      for (int64_t lane = 0; lane < used; ++lane) sums[place(i, j + lane)] = held[lane];
    }
  }
}

void Chains::add_on_model(std::span<const int64_t> positions, std::span<double> sums) const {
  const Format& format = *accumulator_.format;
  const size_t count = positions.size();
  std::vector<double> a(static_cast<size_t>(rows_) * count);
  for (size_t at = 0; at < a.size(); ++at) a[at] = a_[(at / count * depth_) + positions[at % count]];
  std::vector<double> b(count);
  for (int64_t j = 0; j < columns_; ++j) {
    for (size_t k = 0; k < count; ++k) b[k] = b_[(positions[k] * padded_columns_) + j];
    for (int64_t i = 0; i < rows_; ++i) {
      double& sum = sums[place(i, j)];
      sum = decode(format, run_unit(accumulator_, {format_a_, std::span(a).subspan(i * count, count)},
                                    {format_b_, b}, rounded_code(sum, {&format})));
    }
  }
}

void Chains::add_unaligned(std::span<const int64_t> positions, double dither, std::span<double> sums) const {
  const int bits = accumulator_.step_bits();
  const double splitter = power_of_two(52 - bits) + 1;
  if (accumulator_.terms == 1 && accumulator_.roundings_of_step() == 1 && is_nearest(accumulator_.rounding))
    return add_one_by_one(positions, dither, splitter, sums);
  const auto round = [&](double sum) { return keep_bits(sum, bits, accumulator_.rounding); };
  const bool rounds_products = accumulator_.addend == Addend::after_rounding;
  std::vector<double> of_row(static_cast<size_t>(columns_));
  std::vector<double> of_step(of_row.size());
  for (int64_t i = 0; i < rows_; ++i) {
    for (int64_t j = 0; j < columns_; ++j) of_row[j] = sums[place(i, j)] * dither;
    in_runs(positions, static_cast<size_t>(accumulator_.terms), [&](std::span<const int64_t> step) {
      for (const int64_t k : step) {
        const double factor = a_[(i * depth_) + k] * dither;
        const float* const b = &b_[k * padded_columns_];
        for (int64_t j = 0; j < columns_; ++j) of_step[j] += factor * b[j];
      }
      for (int64_t j = 0; j < columns_; ++j) {
        const double products = std::exchange(of_step[j], 0);
        of_row[j] = round(of_row[j] + (rounds_products ? round(products) : products));
      }
    });
    for (int64_t j = 0; j < columns_; ++j) sums[place(i, j)] = of_row[j] / dither;
  }
}

// Plain f32 is the usual accumulator, so its case of add_unaligned has vector code.
void Chains::add_one_by_one(std::span<const int64_t> positions, double dither, double splitter,
                            std::span<double> sums) const {
  constexpr int64_t kWidth = lanes::kChainColumns;
  const int64_t pairs = rows_ * (padded_columns_ / kWidth);
  for (int64_t first = 0; first < pairs; first += lanes::kRoundedRows) {
    lanes::RoundedChains chains{{}, {}, padded_columns_, positions, dither, splitter};
    std::array<double, lanes::kRoundedRows * kWidth> held{};
    // The last pair of a row and a panel may be there more than once.
    const auto for_each_sum = [&](auto visit) {
      for (int64_t i = 0; i < lanes::kRoundedRows; ++i) {
        const auto [panel, row] = std::div(std::min(first + i, pairs - 1), rows_);
        chains.a[i] = &a_[row * depth_];
        chains.b[i] = &b_[panel * kWidth];
        for (int64_t j = 0; j < std::min(kWidth, columns_ - (panel * kWidth)); ++j)
          visit(held[(i * kWidth) + j], sums[place(row, (panel * kWidth) + j)]);
      }
    };
    for_each_sum([&](double& dithered, double sum) { dithered = sum * dither; });
    lanes::run_rounded_chains(chains, held.data());
    for_each_sum([&](double dithered, double& sum) { sum = dithered / dither; });
  }
}

void add_errors_of_joining(const Chains& in_f32, const Order& order, const Declaration& declaration,
                           std::vector<double> starts, double factor, ReplayErrors& errors) {
  const int bits = declaration.matmul->split_sums->fraction_bits;
  const auto narrowed = [&](double value) { return keep_bits(value * order.dither, bits) / order.dither; };
  const int64_t splits = std::min<int64_t>(declaration.matmul->splits, std::ssize(order.positions));
  std::vector<double> joined = std::move(starts);
  std::vector<double> part(joined.size());
  for (int64_t split = 0; split < splits; ++split) {
    std::ranges::fill(part, 0);
    in_f32.add(order.part(split, splits), 1, part);
    const std::span segment = errors.segment(split * ReplayErrors::kSegments / splits);
    for (size_t i = 0; i < part.size(); ++i) {
      const double exact = joined[i] + part[i];
      joined[i] = narrowed(joined[i] + narrowed(part[i]));
      const double lost = (joined[i] - exact) * factor;
      segment[i] += lost;
      errors.totals[i] += lost;
    }
  }
}

double unseen_loss(const Accumulator& accumulator, int64_t length) {
  return power_of_two(-accumulator.exact_bits()) * (2 + (std::sqrt(static_cast<double>(length)) / 8));
}

}  // namespace fpconform
