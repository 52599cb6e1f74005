#include "references/replay/step_errors.h"

#include <cmath>
#include <numbers>

#include "framework/keys/elementwise.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/rounding.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

constexpr double kHalfUlpOfF32 = 0x1p-24;
// Every step may err by about two roundings of f32, which leaves room for another order of the steps.
constexpr double kDeviationOfArithmetic = rounding_deviation(22);
// The errors of f32 steps move a value off a 16-bit grid by far less than this share.
constexpr double kNearlyRepresentable = 0x1p-19;
// Near zero, tanh and its kin lose at most this share to their absolute error.
constexpr double kMostLossThroughZero = 0x1p-11;

// Returns the most fraction bits whose rounding has at least this deviation.
int bits_with_deviation(double deviation) {
  return std::clamp(leading_bit(rounding_deviation(0) / deviation * 1.001), 1, 40);
}

// Rounds to so many fraction bits, down to an exponent from which on the spacing stays the same. It gives NaN
// for a value that is infinite or nearly so.
class BinaryGrid {
 public:
  BinaryGrid(int bits, int min_exponent)
      : to_magic_(1.5 * power_of_two(52 - bits)), least_(power_of_two(min_exponent)) {}

  double round(double value) const {
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FF0000000000000U);
    const double magic = std::max(binade, least_) * to_magic_;
    return (value + magic) - magic;
  }

 private:
  double to_magic_;
  double least_;
};

// What a step does to its results before they are rounded to 16 bits.
struct FineErrors {
  double deviation = kDeviationOfArithmetic;
  double bias = 0;  // This relative error is common to all results, as that of a rounded constant is.
  double floor = 0;
  double most_floor = kInfinity;  // The floor takes at most this share of a result.
  bool spares_what_fits = true;
};

template <class Change>
void change_each(std::span<double> values, Change change) {
  // A C++ reference rounds one number at a time, for which choosing the vectors takes longer than the work.
  if (values.size() == 1) {
    values[0] = change(values[0]);
    return;
  }
  vectorized([change, data = values.data(), count = std::ssize(values)] {
    for (int64_t i = 0; i < count; ++i) data[i] = change(data[i]);
  });
}

void keep_to_range_of_f32(std::span<double> values) {
  // GPUs and the bf16 instructions of processors flush what is subnormal in f32.
  change_each(values, [largest = max_value(kF32), least = power_of_two(kF32.min_exponent())](double value) {
    const double flushed = std::fabs(value) < least ? 0 : value;
    return std::fabs(value) > largest ? value * kInfinity : flushed;
  });
}

void add_fine_errors(std::span<double> values, const FineErrors& errors, double shift) {
  // The grid is stretched or biased, so it meets no ties, and the cheapest rounding will do.
  const uint64_t half = uint64_t{1} << (51 - bits_with_deviation(errors.deviation));
  const auto erring = [half, before = shift * (1 + errors.bias), after = 1 / shift](double value) {
    const uint64_t bits = std::bit_cast<uint64_t>(value * before) + half;
    return std::bit_cast<double>(bits & ~((2 * half) - 1)) * after;
  };
  // If nothing is spared, this looks for a bit that its mask never leaves.
  constexpr uint64_t kBeyondF32 = (uint64_t{1} << (52 - kF32.fraction_bits)) - 1;
  const auto is_spared = [wanted = errors.spares_what_fits ? 0 : kBeyondF32 + 1](double value) {
    return (std::bit_cast<uint64_t>(value) & kBeyondF32) == wanted;
  };
  // The carry of a NaN's rounding could make a number of it.
  const auto unless_spared = [is_spared](double value, double changed) {
    const double kept = is_spared(value) ? value : changed;
    return std::isnan(value) ? value : kept;
  };
  if (errors.floor == 0)
    return change_each(values, [=](double value) { return unless_spared(value, erring(value)); });
  const double floor_sign = std::copysign(1.0, errors.floor);
  const double floor = std::fabs(errors.floor);
  const double least_floor = std::isinf(errors.most_floor) ? floor : 0;
  const double most_floor = std::min(errors.most_floor, 1.0);
  change_each(values, [=](double value) {
    const double offset = floor_sign * std::max(least_floor, std::min(floor, std::fabs(value) * most_floor));
    return unless_spared(value, erring(value) + offset);
  });
}

void let_overflow(std::span<double> values, const Format& format) {
  change_each(values, [grid = BinaryGrid(format.fraction_bits, format.min_exponent()),
                       largest = max_value(format)](double value) {
    return std::fabs(grid.round(value)) <= largest ? value : value * kInfinity;
  });
}

void add_narrow_errors(std::span<double> values, const Format& format, double shift, bool spares_what_fits) {
  const BinaryGrid grid(format.fraction_bits, format.min_exponent());
  // A kernel need not round here, and then keeps its earlier errors. They matter if equal values cancel, so
  // the last digits of a value survive the rounding.
  const BinaryGrid finer(format.fraction_bits + 5, format.min_exponent());
  const double after = 1 / shift;
  const double spared_share = spares_what_fits ? kNearlyRepresentable : -1;
  change_each(values, [=](double value) {
    const double shifted = value * shift;
    const double erring = (grid.round(shifted) + (shifted - finer.round(shifted))) * after;
    const double kept =
        std::fabs(grid.round(value) - value) <= spared_share * std::fabs(value) ? value : erring;
    return std::isnan(erring) ? value : kept;
  });
}

// Every fourth replay rounds on the real grid. Only there does a constant that is added to values of the
// format give them all the same error.
double shift_of(int replay) {
  if (replay % 4 == 2) return 1;
  // Multiples of the golden ratio spread evenly over one binade.
  return portable::exp(std::numbers::ln2 * (std::fmod((replay + 1) * std::numbers::phi, 1.0) - 0.5));
}

}  // namespace

StepErrors::StepErrors(const Declaration& declaration, int replay)
    : intermediate_(declaration.elementwise->intermediate),
      // A limit is at least four deviations, and an ulp is two half ulps.
      function_deviation_(declaration.elementwise->function_ulps * 0.4 * kHalfUlpOfF32),
      quotient_deviation_((3 + declaration.elementwise->division_ulps) * 0.5 * kHalfUlpOfF32),
      floor_((3 + declaration.elementwise->tanh_ulps) * 0.5 * kHalfUlpOfF32),
      seed_(scrambled(static_cast<uint64_t>(replay))),
      shift_(shift_of(replay)),
      skips_roundings_(replay % 8 == 6),
      // The replays that keep an unlimited range still tell how far a finite output may be off.
      overflows_(replay % 4 == 3) {}

double StepErrors::draw(uint64_t step, uint64_t index) const {
  const uint64_t bits = scrambled(seed_ + (step << 32) + index);
  const double size = 0.6 + (0.75 * 0x1p-32 * static_cast<double>(bits >> 32));
  return (bits & 1) != 0 ? size : -size;
}

double StepErrors::error_of_term(uint64_t step) const { return kHalfUlpOfF32 * draw(step, 1); }

double StepErrors::floor_of_function(uint64_t step) const { return floor_ * draw(step, 2); }

void StepErrors::weigh_terms(std::span<double> factors, const SumLoss& loss, uint64_t step) const {
  uint64_t index = 3;
  for (double& factor : factors) factor = 1 + (loss.spread * draw(step, index++));
}

void StepErrors::round(std::span<double> values, StepKind kind, const Format& format, uint64_t step,
                       const SumLoss& loss) const {
  FineErrors fine;
  switch (kind) {
    case StepKind::stored:
    case StepKind::quotient: fine.spares_what_fits = false; [[fallthrough]];
    case StepKind::root: fine.deviation = quotient_deviation_; break;
    case StepKind::function_through_zero:
      fine.most_floor = std::max(kMostLossThroughZero, floor_);
      [[fallthrough]];
    case StepKind::function_with_floor: fine.floor = floor_of_function(step); [[fallthrough]];
    case StepKind::function: fine.deviation = function_deviation_; break;
    default: break;
  }
  const bool is_operand = kind == StepKind::operand || kind == StepKind::scaled_operand;
  const bool is_computed = kind != StepKind::copy && !is_operand;
  const bool spares_what_fits = kind != StepKind::stored && kind != StepKind::scaled_operand;
  const Format& narrow =
      is_computed && intermediate_->fraction_bits < format.fraction_bits ? *intermediate_ : format;
  fine.bias =
      std::max(is_computed ? std::max(0.7 * kHalfUlpOfF32, fine.deviation / 4) : 0, loss.drift) * draw(step);
  fine.deviation = std::max(fine.deviation, loss.scatter);
  fine.spares_what_fits = fine.spares_what_fits && loss.scatter == 0 && loss.drift == 0;
  const bool overflows = overflows_ && !is_operand;
  const bool is_skipped = skips_roundings_ && draw(step, 1) < 0;
  // All passes work on a run while it is in the first cache.
  for (size_t first = 0; first < values.size(); first += 8 * kRun) {
    const std::span run = values.subspan(first, std::min<size_t>(8 * kRun, values.size() - first));
    if (fine.bias != 0 || &narrow == &kF32) {
      if (overflows) keep_to_range_of_f32(run);
      add_fine_errors(run, fine, shift_);
    }
    if (&narrow == &kF32 || is_skipped) continue;
    if (overflows) let_overflow(run, narrow);
    add_narrow_errors(run, narrow, shift_, spares_what_fits);
  }
}

}  // namespace fpconform
