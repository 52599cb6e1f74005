#include "references/matmul/model.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "framework/accumulator.h"
#include "framework/error.h"
#include "framework/keys/matmul.h"

namespace fpconform {
namespace {

float f32(double value) { return static_cast<float>(round_to(value, kF32)); }

float with_scaled(float total, float sum, double scale_a, double scale_b, ScaleOrder order) {
  if (order == ScaleOrder::a_first) return total + (sum * f32(scale_a) * f32(scale_b));
  if (order == ScaleOrder::b_first) return total + (sum * f32(scale_b) * f32(scale_a));
  return std::fma(sum, f32(scale_a * scale_b), total);
}

std::vector<bool> finite_rows_of(const MatmulOperand& operand) {
  std::vector<bool> is_finite(static_cast<size_t>(operand.rows()));
  for (int64_t row = 0; row < operand.rows(); ++row)
    is_finite[row] =
        std::ranges::all_of(operand.elements(row), [](double each) { return std::isfinite(each); });
  return is_finite;
}

}  // namespace

Factors factors_of(const MatmulOperand& operand, bool scaled) {
  Factors factors{&operand.format(), operand.rows()};
  factors.values.resize(static_cast<size_t>(operand.rows() * operand.depth()));
  for (int64_t row = 0, at = 0; row < operand.rows(); ++row) {
    const std::span elements = operand.elements(row);
    const std::span scales = operand.scales(row);
    for (size_t k = 0; k < elements.size(); ++k, ++at) {
      const double value = elements[k] * (scaled ? scales[k] : 1);
      factors.values[at] = std::fabs(value) <= max_value(kF32) ? static_cast<float>(value) : 0;
    }
  }
  return factors;
}

void check_modelled(const Declaration& declaration) {
  if (const Accumulator& unit = *declaration.accumulator; !has_model(unit)) {
    throw UsageError(fmt::format(
        "{}, so it has no bit-exact model: to define a unit by its parameters, start from the accumulator "
        "fp32",
        unit.design.engine == Engine::unknown ? unit.name + " is a guess"
                                              : "the parameters of " + unit.name + " have been changed"));
  }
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
    : terms_(terms), accumulator_(accumulator), group_(terms.scale_group()) {
  const Problem& problem = terms.problem();
  int by_unit = 0;
  bool scaled = false;
  for (const auto& [name, block] : {std::pair{"scale_a", "block_a"}, {"scale_b", "block_b"}}) {
    const Tensor* const scale = problem.find_input(name);
    if (scale == nullptr) continue;
    by_unit += accumulator.scales != UnitScales::none &&
                       accumulator.applies_scales(scale->format(), problem.block(block).columns)
                   ? 1
                   : 0;
    scale_format_ = &scale->format();
    scaled = true;
  }
  scaled_by_unit_ = by_unit == 2 && terms.declaration().matmul->scale_order == ScaleOrder::product;
  if (scaled_by_unit_) group_ = terms.depth();
  const int64_t interval = interval_outside_unit(accumulator);
  chain_length_ = interval != 0 ? interval : terms.depth();
  const auto lacks = [&](const char* name) { return problem.find_input(name) == nullptr; };
  const bool has_no_factor = lacks("alpha") && (!scaled || scaled_by_unit_);
  starts_from_c_ = has_no_factor && accumulator.c == CEnters::first;
  is_one_chain_ = has_no_factor && (starts_from_c_ || lacks("c")) && lacks("bias") && lacks("scale_out") &&
                  chain_length_ >= terms.depth();
}

double MatmulModel::chain(int64_t i, int64_t j, int64_t first, int64_t count, double start,
                          UnitEvents* events) const {
  const auto operand_of = [&](const MatmulOperand& operand, int64_t row) {
    const auto slice = [&](std::span<const double> values) {
      return values.subspan(static_cast<size_t>(first), static_cast<size_t>(count));
    };
    return UnitOperand{&operand.format(), slice(operand.elements(row)),
                       scaled_by_unit_ ? slice(operand.scales(row)) : std::span<const double>(),
                       scale_format_};
  };
  const Format& sum = *accumulator_.format;
  return decode(sum, run_unit(accumulator_, operand_of(terms_.a(), i), operand_of(terms_.b(), j),
                              rounded_code(start, {&sum}), events));
}

// Takes the f32 steps around the chains. run_chains(first, count, sums) replaces each output's zero in `sums`
// by the chain of those K positions.
template <class RunChains>
std::vector<double> MatmulModel::combine(const Rows& rows, const Rows& columns, RunChains run_chains) const {
  const auto for_each_output = [&](auto visit) {
    size_t at = 0;
    for (const int64_t i : rows) {
      for (const int64_t j : columns) visit(at++, i, j);
    }
  };
  const ScaleOrder order = terms_.declaration().matmul->scale_order;
  std::vector<double> values(rows.size() * columns.size());
  if (is_one_chain_) {
    run_chains(0, terms_.depth(), values);
    return values;
  }
  std::vector<float> sums(values.size());
  std::vector<float> totals(values.size());
  for (int64_t group = 0; group < terms_.depth(); group += group_) {
    const int64_t end = std::min(terms_.depth(), group + group_);
    for (int64_t first = group; first < end; first += chain_length_) {
      run_chains(first, std::min(chain_length_, end - first), values);
      for (size_t at = 0; at < sums.size(); ++at)
        sums[at] += static_cast<float>(std::exchange(values[at], 0));
    }
    for_each_output([&](size_t at, int64_t i, int64_t j) {
      const float sum = std::exchange(sums[at], 0);
      totals[at] = scaled_by_unit_ ? totals[at] + sum
                                   : with_scaled(totals[at], sum, terms_.a().scales(i)[group],
                                                 terms_.b().scales(j)[group], order);
    });
  }
  for_each_output([&](size_t at, int64_t i, int64_t j) {
    const auto [c, bias] = terms_.addends(i, j);
    const float total = std::fma(totals[at], f32(terms_.alpha()), starts_from_c_ ? 0 : f32(c));
    values[at] = (total + f32(bias)) * f32(terms_.scale_out());
  });
  return values;
}

std::vector<double> MatmulModel::on_scalar_model(const Rows& rows, const Rows& columns,
                                                 UnitEvents* events) const {
  return combine(rows, columns, [&](int64_t first, int64_t count, std::span<double> sums) {
    auto sum = sums.begin();
    for (const int64_t i : rows) {
      for (const int64_t j : columns)
        *sum++ =
            chain(i, j, first, count, first == 0 && starts_from_c_ ? terms_.addends(i, j)[0] : 0, events);
    }
  });
}

double MatmulModel::output(int64_t i, int64_t j, UnitEvents* events) const {
  if (is_one_chain_) return chain(i, j, 0, terms_.depth(), terms_.addends(i, j)[0], events);
  return on_scalar_model({i}, {j}, events).front();
}

bool MatmulModel::runs_in_lanes() const {
  return fpconform::runs_in_lanes(accumulator_, terms_.a().format(), terms_.b().format()) &&
         (!starts_from_c_ || terms_.problem().find_input("c") == nullptr);
}

std::vector<double> MatmulModel::outputs() const {
  const Rows rows = rows_between(0, terms_.a().rows());
  const Rows columns = rows_between(0, terms_.b().rows());
  if (!runs_in_lanes()) return on_scalar_model(rows, columns, nullptr);
  const Chains chains(accumulator_, factors_of(terms_.a(), false), factors_of(terms_.b(), false));
  std::vector<double> values =
      combine(rows, columns, [&](int64_t first, int64_t count, std::span<double> sums) {
        chains.add(rows_between(first, first + count), 1, sums);
      });
  // The vector code knows no NaN and no infinity.
  const std::vector<bool> a_is_finite = finite_rows_of(terms_.a());
  const std::vector<bool> b_is_finite = finite_rows_of(terms_.b());
  for (const int64_t i : rows) {
    for (const int64_t j : columns) {
      if (!a_is_finite[i] || !b_is_finite[j]) values[(i * std::ssize(columns)) + j] = output(i, j);
    }
  }
  return values;
}

}  // namespace fpconform
