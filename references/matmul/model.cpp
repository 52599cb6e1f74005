#include "references/matmul/model.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/accumulator.h"
#include "framework/error.h"
#include "framework/keys/matmul.h"
#include "references/numerics/lanes.h"

namespace fpconform {
namespace {

float f32(double value) { return static_cast<float>(round_to(value, kF32)); }

float with_scaled(float total, float sum, double scale_a, double scale_b, ScaleOrder order) {
  if (order == ScaleOrder::a_first) return total + (sum * f32(scale_a) * f32(scale_b));
  if (order == ScaleOrder::b_first) return total + (sum * f32(scale_b) * f32(scale_a));
  return std::fma(sum, f32(scale_a * scale_b), total);
}

// Rows as lanes::NarrowChain takes them: `width` of them side by side.
struct LaneRows {
  LaneRows(const MatmulOperand& operand, int64_t first, int64_t width)
      : values(static_cast<size_t>(operand.depth() * width)),
        powers(values.size()),
        finite(static_cast<size_t>(width), true) {
    const int least = operand.format().min_exponent();
    for (int64_t lane = 0; lane < std::min(width, operand.rows() - first); ++lane) {
      const std::span elements = operand.elements(first + lane);
      for (int64_t k = 0; k < operand.depth(); ++k) {
        const double element = elements[k];
        if (!std::isfinite(element)) finite[lane] = false;
        if (!std::isfinite(element) || element == 0) continue;
        values[(k * width) + lane] = static_cast<float>(element);
        powers[(k * width) + lane] = static_cast<float>(power_of_two(std::max(leading_bit(element), least)));
      }
    }
  }

  std::vector<float> values;
  std::vector<float> powers;
  std::vector<bool> finite;
};

}  // namespace

const MatrixUnit& modelled_unit(const Accumulator& accumulator) {
  const MatrixUnit* const unit = find_unit(accumulator.name);
  if (unit == nullptr) {
    std::vector<std::string> names;
    for (const MatrixUnit& each : matrix_units()) names.emplace_back(each.name);
    throw UsageError(fmt::format("the accumulator {} has no bit-exact model: use one of {}", accumulator.name,
                                 join(names, ", ")));
  }
  if (model_of(accumulator) == nullptr) {
    throw UsageError(
        fmt::format("the model of {} has that unit's own parameters: change only promote_every, or on "
                    "NVIDIA's units the format to f16",
                    accumulator.name));
  }
  return *unit;
}

void check_modelled(const Declaration& declaration) {
  modelled_unit(*declaration.accumulator);
  for (const auto& [key, differs] :
       {std::pair{"scale_order", declaration.matmul->scale_order >= ScaleOrder::ratio},
        {"operands", declaration.matmul->operands != &kF32},
        {"split_sums", declaration.matmul->split_sums != &kF32},
        {"products", declaration.matmul->products != &kF32},
        {"bias", declaration.matmul->bias != BiasOrder::before_rounding}}) {
    if (differs) throw UsageError(fmt::format("the declared {} has a bound, but no bit-exact model", key));
  }
}

MatmulModel::MatmulModel(const MatmulTerms& terms, const Accumulator& accumulator)
    : terms_(terms),
      unit_(modelled_unit(accumulator)),
      sum_(*accumulator.format),
      group_(terms.scale_group()) {
  const Problem& problem = terms.problem();
  int by_unit = 0;
  bool scaled = false;
  for (const std::string operand : {"a", "b"}) {
    const Tensor* const scale = problem.find_input("scale_" + operand);
    if (scale == nullptr) continue;
    by_unit += unit_.applies_scales(scale->format(), problem.block("block_" + operand).columns) ? 1 : 0;
    scale_format_ = &scale->format();
    scaled = true;
  }
  scaled_by_unit_ = by_unit == 2 && terms.declaration().matmul->scale_order == ScaleOrder::product;
  if (scaled_by_unit_) group_ = terms.depth();
  const int64_t interval = interval_outside_unit(accumulator);
  chain_length_ = interval != 0 ? interval : terms.depth();
  starts_from_c_ = problem.find_input("alpha") == nullptr && (!scaled || scaled_by_unit_);
}

double MatmulModel::chain(int64_t i, int64_t j, int64_t first, int64_t count, double start) const {
  const auto part = [&](const MatmulOperand& operand, int64_t row) {
    const auto slice = [&](std::span<const double> values) {
      return values.subspan(static_cast<size_t>(first), static_cast<size_t>(count));
    };
    return UnitOperand{&operand.format(), slice(operand.elements(row)),
                       scaled_by_unit_ ? slice(operand.scales(row)) : std::span<const double>(),
                       scale_format_};
  };
  const Acceptance c = accept_rounded(start, {&sum_}, {});
  return decode(sum_, run_unit(unit_, part(terms_.a(), i), part(terms_.b(), j),
                               c.has_range() ? code_at(sum_, c.low) : sum_.nan_code(), sum_));
}

// The f32 steps around the chains. chains(first, count) gives one chain of each column.
template <size_t Columns, class Chains>
std::array<double, Columns> MatmulModel::combined(int64_t i, int64_t first_column, Chains chains) const {
  const auto count = std::min<size_t>(Columns, terms_.b().rows() - first_column);
  const auto column = [&](size_t lane) { return first_column + static_cast<int64_t>(lane); };
  const int64_t depth = terms_.depth();
  std::array<float, Columns> totals{};
  for (int64_t group = 0; group < depth; group += group_) {
    const int64_t end = std::min(depth, group + group_);
    std::array<float, Columns> sums{};
    for (int64_t first = group; first < end; first += chain_length_) {
      const std::array<float, Columns> own = chains(first, std::min(chain_length_, end - first));
      for (size_t lane = 0; lane < Columns; ++lane) sums[lane] += own[lane];
    }
    const auto at = static_cast<size_t>(group);
    for (size_t lane = 0; lane < count; ++lane) {
      totals[lane] = scaled_by_unit_ ? totals[lane] + sums[lane]
                                     : with_scaled(totals[lane], sums[lane], terms_.a().scales(i)[at],
                                                   terms_.b().scales(column(lane))[at],
                                                   terms_.declaration().matmul->scale_order);
    }
  }
  std::array<double, Columns> values{};
  for (size_t lane = 0; lane < count; ++lane) {
    const auto [c, bias] = terms_.addends(i, column(lane));
    const float total = std::fma(totals[lane], f32(terms_.alpha()), starts_from_c_ ? 0 : f32(c));
    values[lane] = (total + f32(bias)) * f32(terms_.scale_out());
  }
  return values;
}

double MatmulModel::output(int64_t i, int64_t j) const {
  return combined<1>(i, j, [&](int64_t first, int64_t count) {
    return std::array{
        f32(chain(i, j, first, count, first == 0 && starts_from_c_ ? terms_.addends(i, j)[0] : 0))};
  })[0];
}

bool MatmulModel::runs_in_lanes() const {
  return unit_.runs_in_lanes(terms_.a().format(), terms_.b().format(), sum_) &&
         (!starts_from_c_ || terms_.problem().find_input("c") == nullptr);
}

std::vector<double> MatmulModel::outputs() const {
  constexpr int64_t kWidth = lanes::kChainColumns;
  const int64_t m = terms_.a().rows();
  const int64_t n = terms_.b().rows();
  std::vector<double> values(static_cast<size_t>(m * n));
  if (!runs_in_lanes()) {
    for (int64_t at = 0; at < m * n; ++at) values[at] = output(at / n, at % n);
    return values;
  }
  std::vector<LaneRows> rows;
  rows.reserve(static_cast<size_t>(m));
  for (int64_t i = 0; i < m; ++i) rows.emplace_back(terms_.a(), i, 1);
  for (int64_t j = 0; j < n; j += kWidth) {
    const LaneRows b(terms_.b(), j, kWidth);
    for (int64_t i = 0; i < m; ++i) {
      const LaneRows& a = rows[i];
      const std::array own = combined<kWidth>(i, j, [&](int64_t first, int64_t count) {
        std::array<float, kWidth> sums{};
        lanes::run_narrow_chain({&a.values[first], &a.powers[first], &b.values[first * kWidth],
                                 &b.powers[first * kWidth], count, unit_.terms, unit_.result_bits},
                                sums.data());
        return sums;
      });
      for (int64_t lane = 0; lane < std::min(kWidth, n - j); ++lane)
        values[(i * n) + j + lane] = a.finite[0] && b.finite[lane] ? own[lane] : output(i, j + lane);
    }
  }
  return values;
}

}  // namespace fpconform
