#include "references/units/fused_step.h"

#include <bit>

#include "references/numerics/lossless_sum.h"

namespace fpconform {
namespace {

StepRounding rounding_of(ShiftedOut shifted_out) {
  switch (shifted_out) {
    case ShiftedOut::floored: return StepRounding::down;
    case ShiftedOut::rounded: return StepRounding::nearest_even;
    case ShiftedOut::sticky: return StepRounding::to_odd;
    default: return StepRounding::toward_zero;
  }
}

bool step_rounds_away(StepRounding rounding, bool negative, bool lower_is_odd, int past_midpoint) {
  if (rounding == StepRounding::to_odd) return !lower_is_odd;
  // The two enumerations start with the same five roundings.
  return rounds_away(static_cast<Rounding>(rounding), negative, lower_is_odd, past_midpoint);
}

// Holds what a first pass over the terms of an addition finds.
struct Survey {
  int exponent = kNoExponent;
  double nonfinite = 0;  // the sum of the terms that are NaN or infinite
  bool has_positive_infinity = false;
  bool has_negative_infinity = false;
  size_t negative_zeros = 0;
  size_t zeros = 0;
  size_t count = 0;

  void add(const StepTerm& term) {
    ++count;
    // A term that is a sum may be zero and still have an exponent.
    exponent = std::max(exponent, term.exponent);
    if (term.value == 0) {
      ++zeros;
      negative_zeros += std::signbit(term.value) ? 1 : 0;
    } else if (!std::isfinite(term.value)) {
      nonfinite += term.value;
      has_positive_infinity = has_positive_infinity || term.value > 0;
      has_negative_infinity = has_negative_infinity || term.value < 0;
    }
  }
};

// Says which terms of an addition are aligned.
enum class Aligned : uint8_t { all, products, none };

class Step {
 public:
  Step(const Accumulator& unit, UnitEvents* events) : unit_(unit), format_(*unit.format), events_(events) {}

  // Adds the products and the addend, which may be null, and rounds the sum.
  double add(std::span<const StepTerm> products, const StepTerm* addend, Aligned which) const {
    const bool aligns_addend = which == Aligned::all;
    Survey survey;
    for (const StepTerm& product : products) survey.add(product);
    const int exponent_of_products = survey.exponent;
    if (addend != nullptr) survey.add(*addend);
    if (survey.nonfinite != 0) {
      if (survey.has_positive_infinity && survey.has_negative_infinity) note(Corner::invalid, kInvalid);
      return survey.nonfinite;
    }
    if (survey.zeros == survey.count) return exact_zero(survey);

    const int top =
        std::max(aligns_addend ? survey.exponent : exponent_of_products, unit_.design.least_exponent);
    bool has_lost_bits = false;
    const auto aligned = [&, rounding = rounding_of(unit_.shifted_out)](double value) {
      if (!unit_.aligns() || which == Aligned::none) return value;
      const double kept = round_to_place(value, top - unit_.alignment_bits, rounding);
      has_lost_bits = has_lost_bits || kept != value;
      return kept;
    };
    LosslessSum exact;
    for (const StepTerm& product : products) {
      if (product.value != 0) exact.add(aligned(product.value));
    }
    if (addend != nullptr && addend->value != 0)
      exact.add(aligns_addend ? aligned(addend->value) : addend->value);
    double sum = exact.to_odd();
    if (events_ != nullptr) note_sum(products, addend, sum, has_lost_bits);
    if (sum == 0) return exact_zero(survey);
    if (has_lost_bits && unit_.shifted_out == ShiftedOut::shared_sticky)
      sum = std::bit_cast<double>(std::bit_cast<uint64_t>(sum) | 1);
    return rounded(sum, has_lost_bits);
  }

 private:
  void note(Corner corner, Flags flags = 0) const {
    if (events_ == nullptr) return;
    events_->add(corner);
    events_->flags_after_rounding |= flags;
  }

  double zero(bool negative) const { return negative && unit_.zero == ZeroOfSum::ieee ? -0.0 : 0.0; }

  // Zeros of one sign keep it. Any other exact zero is positive, unless the rounding is downward.
  double exact_zero(const Survey& survey) const {
    const bool all_are_positive = survey.zeros == survey.count && survey.negative_zeros == 0;
    return zero(survey.negative_zeros == survey.count ||
                (unit_.rounding == StepRounding::down && !all_are_positive));
  }

  double largest() const {
    return (2 - power_of_two(-unit_.step_bits())) * power_of_two(format_.max_exponent());
  }

  double rounded(double sum, bool has_lost_bits) const {
    const int place = stored_exponent(sum, format_) - unit_.step_bits();
    double result = round_to_place(sum, place, unit_.rounding);
    if (unit_.flushes_results() && std::fabs(result) < power_of_two(format_.min_exponent())) result = 0;
    if (events_ != nullptr) note_rounding(sum, place, result, has_lost_bits);
    if (result == 0) return zero(sum < 0);
    if (std::fabs(result) <= largest()) return result;
    note(Corner::overflow, kOverflow | kInexact);
    const bool is_infinite =
        unit_.overflow == StepOverflow::infinity ||
        (unit_.overflow == StepOverflow::ieee && step_rounds_away(unit_.rounding, sum < 0, true, 1));
    return std::copysign(is_infinite ? kInfinity : largest(), sum);
  }

  void note_sum(std::span<const StepTerm> products, const StepTerm* addend, double sum,
                bool has_lost_bits) const {
    double peak = addend == nullptr ? 0 : std::fabs(addend->value);
    for (const StepTerm& product : products) peak = std::max(peak, std::fabs(product.value));
    if (has_lost_bits) note(Corner::shifted_out, kInexact);
    if (sum == 0 && has_lost_bits) return;
    if (std::fabs(sum) < 0x1p-8 * peak) note(sum == 0 ? Corner::full_cancellation : Corner::cancellation);
    if (peak > largest() && std::fabs(sum) <= largest()) note(Corner::overflow_on_the_way);
  }

  void note_rounding(double sum, int place, double result, bool has_lost_bits) const {
    const double least_normal = power_of_two(format_.min_exponent());
    if (result != 0 && std::fabs(result) < least_normal) note(Corner::subnormal_result);
    if (result == sum && !has_lost_bits) return note(Corner::exact);
    if (result != sum) {
      note(Corner::inexact, kInexact);
      const auto cut = [&](int more_bits) {
        return round_to_place(sum, place - more_bits, StepRounding::toward_zero);
      };
      if (cut(1) == sum && cut(0) != sum) note(Corner::tie);
      if (cut(1) != sum && cut(2) == cut(1)) note(Corner::sticky);
      if (std::fabs(result) >= least_normal && leading_bit(result) > leading_bit(sum))
        note(Corner::rounding_carry);
    }
    if (std::fabs(sum) >= least_normal) return;
    events_->underflows_before_rounding = true;
    if (std::fabs(round_to_place(sum, leading_bit(sum) - unit_.step_bits(), unit_.rounding)) < least_normal)
      events_->flags_after_rounding |= kUnderflow;
  }

  const Accumulator& unit_;
  const Format& format_;
  UnitEvents* events_;
};

StepTerm term_of_sum(double value, const Format& format) {
  return {value, value == 0 ? kNoExponent : stored_exponent(value, format)};
}

}  // namespace

double round_to_place(double value, int place, StepRounding rounding) {
  const double places = std::fabs(value) * power_of_two(-place);
  if (places >= 0x1p52) return value;
  auto whole = static_cast<int64_t>(places);
  if (rounding != StepRounding::toward_zero) {
    const double rest = places - static_cast<double>(whole);
    const int past_midpoint = static_cast<int>(rest > 0.5) - static_cast<int>(rest < 0.5);
    if (rest != 0 && step_rounds_away(rounding, value < 0, whole % 2 != 0, past_midpoint)) ++whole;
  }
  return std::copysign(static_cast<double>(whole) * power_of_two(place), value);
}

double fused_step(const Accumulator& unit, std::span<const StepTerm> products, double running_sum,
                  UnitEvents* events) {
  const Format& format = *unit.format;
  if (unit.flushes_inputs() && std::fabs(running_sum) < power_of_two(format.min_exponent())) running_sum *= 0;
  const Step step(unit, events);
  const StepTerm addend = term_of_sum(running_sum, format);
  if (unit.addend != Addend::after_rounding)
    return step.add(products, &addend,
                    unit.addend == Addend::with_products ? Aligned::all : Aligned::products);
  const StepTerm sum = term_of_sum(step.add(products, nullptr, Aligned::products), format);
  return step.add({&sum, 1}, &addend, Aligned::none);
}

}  // namespace fpconform
