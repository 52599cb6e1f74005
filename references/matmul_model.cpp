#include "references/matmul_model.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "framework/error.h"

namespace fpconform {

const MatrixUnit& modelled_unit(const Accumulator& accumulator) {
  const MatrixUnit* const unit = find_unit(accumulator.name);
  if (unit == nullptr) {
    std::vector<std::string> names;
    for (const MatrixUnit& each : matrix_units()) names.emplace_back(each.name);
    throw UsageError(fmt::format("the accumulator {} has no bit-exact model: use one of {}", accumulator.name,
                                 join(names, ", ")));
  }
  const Accumulator named = parse_accumulator(accumulator.name);
  const bool has_f16_sums = unit->engine == Engine::nvidia || unit->engine == Engine::via_f16;
  if (accumulator.terms != named.terms || accumulator.alignment_bits != named.alignment_bits ||
      accumulator.result_bits != named.result_bits ||
      (accumulator.format != &kF32 && (accumulator.format != &kF16 || !has_f16_sums))) {
    throw UsageError(
        fmt::format("the model of {} has that unit's own parameters: change only promote_every, or on "
                    "NVIDIA's units the format to f16",
                    accumulator.name));
  }
  return *unit;
}

MatmulModel::MatmulModel(const Problem& problem, const MatmulTerms& terms, const Accumulator& accumulator)
    : terms_(terms), unit_(modelled_unit(accumulator)), sum_(*accumulator.format), group_(terms.a().depth()) {
  int by_unit = 0;
  bool scaled = false;
  for (const std::string operand : {"a", "b"}) {
    const Tensor* const scale = problem.find_input("scale_" + operand);
    if (scale == nullptr) continue;
    const int64_t width = problem.block("block_" + operand).columns;
    if (width < terms.a().depth()) group_ = group_ == terms.a().depth() ? width : std::gcd(group_, width);
    by_unit += &scale->format() == &kE8m0 && width == 32 ? 1 : 0;
    scaled = true;
  }
  scaled_by_unit_ = unit_.takes_scales && by_unit == 2;
  if (scaled_by_unit_) group_ = terms.a().depth();
  // The interval that comes with a unit's name lies within the unit.
  const bool promoted = accumulator.promote_every != 0 &&
                        accumulator.promote_every != parse_accumulator(accumulator.name).promote_every;
  chain_length_ = promoted ? accumulator.promote_every : terms.a().depth();
  starts_from_c_ = problem.find_input("alpha") == nullptr && (!scaled || scaled_by_unit_);
}

double MatmulModel::chain(int64_t i, int64_t j, int64_t first, int64_t count, double start) const {
  const auto part = [&](const MatmulOperand& operand, int64_t row) {
    const auto slice = [&](std::span<const double> values) {
      return values.subspan(static_cast<size_t>(first), static_cast<size_t>(count));
    };
    return UnitOperand{&operand.format(), slice(operand.elements(row)),
                       scaled_by_unit_ ? slice(operand.scales(row)) : std::span<const double>()};
  };
  const Acceptance c = accept_rounded(start, {&sum_}, {});
  return decode(sum_, run_unit(unit_, part(terms_.a(), i), part(terms_.b(), j),
                               c.has_range() ? code_at(sum_, c.low) : sum_.nan_code(), sum_));
}

double MatmulModel::output(int64_t i, int64_t j) const {
  const auto f32 = [](double value) { return static_cast<float>(round_to(value, kF32)); };
  const auto [c, bias] = terms_.addends(i, j);
  const int64_t depth = terms_.a().depth();
  float total = 0;
  for (int64_t group = 0; group < depth; group += group_) {
    const int64_t end = std::min(depth, group + group_);
    float sum = 0;
    for (int64_t first = group; first < end; first += chain_length_)
      sum +=
          f32(chain(i, j, first, std::min(chain_length_, end - first), first == 0 && starts_from_c_ ? c : 0));
    const auto at = static_cast<size_t>(group);
    total =
        std::fma(sum, scaled_by_unit_ ? 1 : f32(terms_.a().scales(i)[at] * terms_.b().scales(j)[at]), total);
  }
  total = std::fma(total, f32(terms_.alpha()), starts_from_c_ ? 0 : f32(c));
  return (total + f32(bias)) * f32(terms_.scale_out());
}

}  // namespace fpconform
