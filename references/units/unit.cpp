#include "references/units/unit.h"

#include <array>
#include <iterator>
#include <tuple>
#include <utility>

#include "references/units/amd_units.h"
#include "references/units/fused_step.h"

namespace fpconform {
namespace {

constexpr int kProductsViaF16 = 32;

bool is_amd(Engine engine) {
  return contains(std::array{Engine::cdna3, Engine::cdna4, Engine::rdna4}, engine);
}

// Counts without branches, since this is much of the time of a short sum.
template <class Holds>
bool holds_for_any(std::span<const double> values, Holds holds) {
  int count = 0;
  for (const double value : values) count += static_cast<int>(holds(std::fabs(value)));
  return count != 0;
}

void note_operands(const Products& products, const UnitOperand& a, const UnitOperand& b, const UnitOperand& c,
                   UnitEvents& events) {
  bool are_finite = true;
  for (const UnitOperand* operand : {&a, &b, &c}) {
    const auto is_subnormal = [least = power_of_two(operand->format->min_exponent())](double size) {
      return (size == 0 ? least : size) < least;
    };
    const auto is_nonfinite = [](double size) { return !(size < kInfinity); };
    if (holds_for_any(operand->elements, is_subnormal)) events.add(Corner::subnormal_operand);
    are_finite = are_finite && !holds_for_any(operand->elements, is_nonfinite) &&
                 !holds_for_any(operand->scales, is_nonfinite);
  }
  if (are_finite) return;
  for (const std::span values : {a.elements, b.elements, c.elements, a.scales, b.scales}) {
    if (std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
      events.add(Corner::nan_operand);
    if (std::ranges::any_of(values, [](double value) { return std::isinf(value); }))
      events.add(Corner::infinite_operand);
  }
  for (size_t k = 0; k < products.size(); ++k) {
    if (!std::isnan(products.unscaled(k)) || products.has_nan_factor(k)) continue;
    events.add(Corner::invalid);
    events.flags_after_rounding |= kInvalid;
  }
}

// NVIDIA's FP4 instructions add each run of 16 products exactly. It becomes one term, with the exponent of
// its two scales. Returns the count of those terms.
size_t gather_runs(const Products& products, size_t first, size_t end, std::span<StepTerm> terms) {
  constexpr size_t kRun = 16;
  size_t count = 0;
  for (; first < end; first += kRun) {
    double sum = 0;
    bool has_term = false;
    for (size_t k = first; k < std::min(first + kRun, end); ++k) {
      sum += products.unscaled(k);
      has_term = has_term || products.unscaled(k) != 0;
    }
    const double scale = products.scale(first);
    terms[count++] = {sum * scale, has_term && scale != 0 ? products.exponent_of_scales(first) : kNoExponent};
  }
  return count;
}

// The compiler expands such a step into two f16 instructions on alternate pairs, and then an ordinary
// addition of the running sum.
double via_f16_step(const Accumulator& unit, std::span<const StepTerm> terms, double running_sum,
                    UnitEvents* events) {
  double partial = 0;
  for (const size_t half : {0, 2}) {
    std::array<StepTerm, kProductsViaF16 / 2> pairs{};
    for (size_t i = 0; i < pairs.size(); ++i) {
      const size_t k = (i / 2 * 4) + half + (i % 2);
      pairs[i] = k < terms.size() ? terms[k] : kNoTerm;
    }
    partial = fused_step(unit, pairs, partial, events);
  }
  return round_to(partial + running_sum, *unit.format) + 0.0;
}

double run_fused(const Accumulator& unit, const Products& products, size_t step, double sum,
                 UnitEvents* events) {
  const bool is_via_f16 = unit.design.engine == Engine::via_f16 && has_model(unit);
  std::array<StepTerm, kMostTermsOfStep> terms;
  bool was_idle = false;
  for (size_t first = 0; first < products.size(); first += step) {
    size_t count = std::min(step, products.size() - first);
    if (unit.design.engine == Engine::nvidia_fp4) {
      count = gather_runs(products, first, first + count, terms);
    } else {
      for (size_t k = 0; k < count; ++k) terms[k] = products[first + k];
    }
    // After one step of zeros, another changes nothing but the sign of a zero.
    const bool is_idle = std::ranges::all_of(std::span(terms).first(count), [](const StepTerm& term) {
      return term.value == 0 && term.exponent == kNoExponent;
    });
    if (std::exchange(was_idle, is_idle) && is_idle && (sum != 0 || unit.zero != ZeroOfSum::ieee)) continue;
    sum = (is_via_f16 ? via_f16_step : fused_step)(unit, std::span(terms).first(count), sum, events);
  }
  return sum;
}

Code code_of_sum(const Accumulator& unit, double sum) {
  const Format& format = *unit.format;
  const Code infinity = format.max_code() + 1;
  if (std::isnan(sum))
    return unit.design.is_nvidia ? format.nan_code() : infinity | (Code{1} << (format.fraction_bits - 1));
  const Code magnitude =
      std::isinf(sum) ? infinity
                      : static_cast<Code>(round_unbounded(sum, format, Rounding::toward_zero).magnitude);
  return magnitude | (std::signbit(sum) ? format.sign_mask() : 0);
}

}  // namespace

Flags UnitEvents::flags(const Accumulator& unit, Tininess tininess) const {
  if (unit.flags == RaisedFlags::none) return 0;
  if (unit.flags == RaisedFlags::invalid_and_overflow) return flags_after_rounding & (kInvalid | kOverflow);
  const bool underflows = tininess == Tininess::before_rounding && underflows_before_rounding;
  return flags_after_rounding | (underflows ? kUnderflow : 0);
}

Code run_unit(const Accumulator& unit, const UnitOperand& a, const UnitOperand& b, Code c,
              UnitEvents* events) {
  const Products products(unit, a, b);
  const auto step = static_cast<size_t>(products_of_step(unit, *a.format, *b.format));
  const double start = decode(*unit.format, c);
  if (events != nullptr) note_operands(products, a, b, {unit.format, {&start, 1}}, *events);
  if (!is_amd(unit.design.engine) || !has_model(unit))
    return code_of_sum(unit, run_fused(unit, products, step, start, events));

  // Fused steps of the same size meet the same corners, apart from the bits that they shift out.
  if (events != nullptr) run_fused(unit, products, step, start, events);
  const bool narrow_operands = std::max(a.format->bits(), b.format->bits()) <= 8;
  for (size_t first = 0; first < products.size(); first += step)
    c = amd_step(unit, products, first, static_cast<int>(step), c, narrow_operands);
  return c;
}

bool has_model(const Accumulator& unit) {
  const Engine engine = unit.design.engine;
  if (engine == Engine::fused || engine == Engine::nvidia_fp4) return true;
  if (engine == Engine::unknown) return false;
  const Accumulator& named = *std::ranges::find(known_accumulators(), unit.design, &Accumulator::design);
  const auto step_of = [](const Accumulator& each) {
    return std::tie(each.terms, each.alignment_bits, each.shifted_out, each.addend, each.subnormals,
                    each.overflow, each.scales);
  };
  const bool has_f16_sum = unit.design.is_nvidia && unit.format == &kF16;
  const bool has_named_sum = has_f16_sum ? unit.rounding == StepRounding::nearest_even
                                         : unit.format == named.format && unit.rounding == named.rounding;
  return step_of(unit) == step_of(named) && has_named_sum && unit.step_bits() == unit.format->fraction_bits &&
         unit.zero != ZeroOfSum::ieee;
}

std::vector<Accumulator> modelled_units() {
  std::vector<Accumulator> units;
  std::ranges::copy_if(known_accumulators(), std::back_inserter(units),
                       [](const Accumulator& unit) { return unit.terms > 1 && has_model(unit); });
  return units;
}

int64_t interval_outside_unit(const Accumulator& unit) {
  const bool is_within =
      unit.design.engine == Engine::cdna4 && unit.promote_every == unit.terms && has_model(unit);
  return is_within ? 0 : unit.promote_every;
}

int products_of_step(const Accumulator& unit, const Format& a, const Format& b) {
  const Engine engine = unit.design.engine;
  if (engine == Engine::fused || engine == Engine::nvidia_fp4 || !has_model(unit)) return unit.terms;
  if (engine == Engine::via_f16) return kProductsViaF16;
  const int bits = std::max(a.bits(), b.bits());
  if (bits > 8) return unit.terms;
  return (engine == Engine::cdna4 && bits < 8 ? 4 : 2) * unit.terms;
}

bool runs_in_lanes(const Accumulator& unit, const Format& a, const Format& b) {
  // The vector code holds products and sums in f32, and far inside its range.
  const auto is_narrow = [](const Format& format) {
    return format.bytes() == 1 && format.sign_bits != 0 && format.min_exponent() >= -16 &&
           format.max_exponent() <= 16;
  };
  const UnitDesign& design = unit.design;
  return (design.engine == Engine::fused || design.engine == Engine::unknown) && !design.is_16_bit &&
         unit.terms <= 32 && unit.alignment_bits == unit.result_bits && unit.result_bits <= 16 &&
         unit.format == &kF32 && unit.rounding == StepRounding::toward_zero &&
         unit.shifted_out == ShiftedOut::dropped && unit.addend == Addend::with_products &&
         !unit.flushes_inputs() && unit.zero != ZeroOfSum::ieee && unit.scales == UnitScales::none &&
         is_narrow(a) && is_narrow(b);
}

}  // namespace fpconform
