#include "references/matmul/single_rounding.h"

#include "references/numerics/lossless_sum.h"
#include "references/units/fused_step.h"

namespace fpconform {
namespace {

// No kernel splits a sum of so few products.
constexpr int64_t kLongestUnsplitSum = 32;

// Such parameters also serve as a bound on any unit that is more exact, as those of the GPUs do.
bool aligns_and_truncates(const Accumulator& unit) {
  return unit.aligns() && unit.rounding == StepRounding::toward_zero;
}

// The bound of a unit that aligns also covers one that takes its terms in several stages.
bool is_one_step(const MatmulItem& item) {
  const Accumulator& unit = *item.declaration().accumulator;
  return !unit.aligns() && item.depth() <= unit.terms &&
         std::min(item.scale_group(), item.bound().chain_length()) >= item.depth();
}

bool may_join_in_f32(const MatmulItem& item) {
  const Accumulator& unit = *item.declaration().accumulator;
  return aligns_and_truncates(unit) || item.depth() > std::max<int64_t>(unit.terms, kLongestUnsplitSum) ||
         std::min(item.scale_group(), item.bound().chain_length()) < item.depth();
}

// Otherwise the output cannot tell the declared rounding from a wider running sum, which is allowed.
bool output_is_running_sum(const MatmulItem& item) {
  const Accumulator& unit = *item.declaration().accumulator;
  return item.encoding().format == unit.format && unit.step_bits() == unit.format->fraction_bits;
}

bool is_power_of_two(double value) { return leading_bit(value) == lowest_bit(value); }

}  // namespace

bool may_round_once(const MatmulItem& item, int64_t nonzero) {
  if (nonzero > 2 && !is_one_step(item)) return false;
  const Accumulator& unit = *item.declaration().accumulator;
  // A unit that aligns to no more bits than its result has either loses some in alignment, or is exact.
  return (!unit.aligns() || unit.alignment_bits > unit.step_bits()) && item.bound().rescalings() == 0 &&
         item.bound().narrowings().empty() && is_power_of_two(item.alpha()) &&
         is_power_of_two(item.scale_out());
}

bool may_exclude_exact_value(const MatmulItem& item) {
  const Accumulator& unit = *item.declaration().accumulator;
  return may_round_once(item, 2) && output_is_running_sum(item) && !aligns_and_truncates(unit) &&
         name_of(unit.rounding) != name_of(item.encoding().rounding);
}

std::optional<Expectation> expect_single_rounding(const MatmulTerms& terms, int64_t i, int64_t j,
                                                  const SumOfTerms& sum) {
  const Accumulator& unit = *terms.declaration().accumulator;
  if (unit.aligns() && leading_bit(sum.weight) - unit.alignment_bits > sum.lowest) return std::nullopt;
  const auto fits = [&](double value) {
    return value == 0 || leading_bit(value) - lowest_bit(value) <= unit.step_bits();
  };

  LosslessSum total;
  bool each_fits = true;
  for (size_t k = 0; k < terms.a().elements(i).size(); ++k) {
    const double scale = terms.a().scales(i)[k] * terms.b().scales(j)[k];
    const double product = terms.a().elements(i)[k] * terms.b().elements(j)[k] * scale;
    if (product == 0) continue;
    // Any other scale may be applied to the rounded sum, which rounds it again.
    if (!is_power_of_two(scale)) return std::nullopt;
    each_fits = each_fits && fits(product);
    total.add(product * terms.alpha() * terms.scale_out());
  }
  const bool products_fit = is_one_step(terms) && fits(total.to_odd());
  int addends = 0;
  for (const double addend : terms.addends(i, j)) {
    if (addend == 0) continue;
    if (!fits(addend)) return std::nullopt;
    ++addends;
    total.add(addend * terms.scale_out());
  }
  const bool is_one_addition = sum.nonzero <= 2 && each_fits;
  const bool is_one_fused_sum = is_one_step(terms) && (addends == 0 || (addends == 1 && products_fit));
  if (!is_one_addition && !is_one_fused_sum) return std::nullopt;

  const double exact = total.to_odd();
  const auto rounded = [&](int bits, StepRounding rounding) {
    return exact == 0 ? 0 : round_to_place(exact, leading_bit(exact) - bits, rounding);
  };
  double low = rounded(unit.step_bits(), unit.rounding);
  double high = low;
  const auto allow = [&](double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  };
  if (!output_is_running_sum(terms) || aligns_and_truncates(unit)) allow(exact);
  if (addends > 0 || may_join_in_f32(terms)) allow(rounded(kF32.fraction_bits, StepRounding::nearest_even));
  const Encoding& encoding = terms.encoding();
  return Expectation{accept_between(low, high, encoding).with_either_zero(*encoding.format), exact,
                     std::max(high - exact, exact - low)};
}

}  // namespace fpconform
