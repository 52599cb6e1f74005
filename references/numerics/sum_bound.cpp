#include "references/numerics/sum_bound.h"

#include <cmath>

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "framework/tensor.h"
#include "references/numerics/portable_math.h"

namespace fpconform {
namespace {

constexpr double kF32Roundoff = 0x1p-24;
// A unit that promotes may cut both addends at 24 bits before it rounds their sum.
constexpr double kPromotionLoss = 0x1p-22;
// A bound of e^64 times the weight says nothing about any output.
constexpr double kUselessExponent = 64;
// This count of bits puts the limits of an exact sum below every weight, even that of no terms.
constexpr int kNeverExact = -20000;

}  // namespace

SumBound::SumBound(Accumulator accumulator, int64_t products, int addends, int multiplications,
                   int64_t scale_changes, Detours detours)
    : accumulator_(std::move(accumulator)),
      chain_length_(accumulator_.promote_every == 0 ? products
                                                    : std::min(products, accumulator_.promote_every)),
      promotions_(accumulator_.promote_every == 0 ? 0 : ceil_div(products, chain_length_)),
      addends_(addends),
      multiplications_(multiplications),
      detours_(std::move(detours)) {
  if (chains_hold_one_scale()) promotions_ = ceil_div(products, chain_length_) + scale_changes;
  for (const Detours::Narrowing& each : detours_.narrowings)
    sum_bits_ = std::min(sum_bits_, each.format->fraction_bits);
  if (detours_.rescalings > 0) sum_bits_ = kNeverExact;
}

double narrow_join_underflow(const Declaration& declaration, double factor) {
  return (declaration.matmul->splits + 2) * magnitude_value(*declaration.matmul->split_sums, 1) *
         std::max(1.0, std::fabs(factor));
}

double SumBound::relative(int64_t nonzero) const {
  const Accumulator& unit = accumulator_;
  const auto times = [](int64_t count, double loss) { return static_cast<double>(count) * loss; };

  // A step without a term changes the running sum only by aligning it to fewer bits than it has.
  const bool idle_steps_lose = unit.aligns() && unit.alignment_bits < unit.step_bits();
  const int64_t steps =
      std::min(ceil_div(chain_length_, unit.terms) + addends_, nonzero * (idle_steps_lose ? 2 : 1));
  const int64_t aligned = std::min(chain_length_ + addends_, nonzero) + steps;
  const int result_bits = unit.step_bits() + (is_nearest(unit.rounding) ? 1 : 0);

  double exponent = times(multiplications_, kF32Roundoff) +
                    times(steps * unit.roundings_of_step(), power_of_two(-result_bits));
  if (unit.aligns()) exponent += times(aligned, power_of_two(-unit.alignment_bits));
  // Chains, scale groups and splits of K are joined by f32 additions. If the steps are f32 additions of one
  // term each, these have been counted already.
  const bool steps_are_f32_additions = !unit.aligns() && unit.terms == 1 && result_bits == 24;
  if (!steps_are_f32_additions || promotions_ != 0) exponent += times(nonzero, kF32Roundoff);
  exponent += times(std::min(promotions_, nonzero), kPromotionLoss);
  // Two products of scales, their quotient and the multiplication; and then a step of its own.
  exponent += times(detours_.rescalings, (4 * kF32Roundoff) + power_of_two(1 - unit.exact_bits()));
  for (const auto& [format, count] : detours_.narrowings)
    exponent += times(std::min<int64_t>(count, nonzero), power_of_two(-format->fraction_bits - 1));
  // The factor covers the error of expm1 itself.
  return exponent > kUselessExponent ? kInfinity : portable::expm1(exponent) * (1 + 0x1p-40);
}

}  // namespace fpconform
