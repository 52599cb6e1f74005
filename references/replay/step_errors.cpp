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

// Rounds to so many fraction bits, down to an exponent from which on the spacing stays the same.
class BinaryGrid {
 public:
  BinaryGrid(int bits, int min_exponent)
      : to_magic_(1.5 * power_of_two(52 - bits)), least_(power_of_two(min_exponent)) {}

  double round(double value) const {
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(value) & 0x7FF0000000000000U);
    const double magic = std::min(std::max(binade, least_), 0x1p900) * to_magic_;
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

void add_fine_errors(std::span<double> values, const FineErrors& errors, double shift, bool overflows) {
  const BinaryGrid f32(kF32.fraction_bits, kF32.min_exponent());
  const BinaryGrid grid(bits_with_deviation(errors.deviation), -900);
  const double before = shift * (1 + errors.bias);
  const double after = 1 / shift;
  const double largest = overflows ? max_value(kF32) : kInfinity;
  // GPUs and the bf16 instructions of processors flush what is subnormal in f32.
  const double least = overflows ? power_of_two(kF32.min_exponent()) : 0;
  const double spared_error = errors.spares_what_fits ? 0 : -1;
  const double floor_sign = std::copysign(1.0, errors.floor);
  const double floor = std::fabs(errors.floor);
  const double least_floor = std::isinf(errors.most_floor) ? floor : 0;
  const double most_floor = std::min(errors.most_floor, 1.0);
  vectorized([=, data = values.data(), count = std::ssize(values)] {
    for (int64_t i = 0; i < count; ++i) {
      const double value = data[i];
      const double size = std::fabs(value);
      const double offset = floor_sign * std::max(least_floor, std::min(floor, size * most_floor));
      const double erring = (grid.round(value * before) * after) + offset;
      const double kept = std::fabs(f32.round(value) - value) <= spared_error ? value : erring;
      const double flushed = size < least ? 0 : kept;
      data[i] = size > largest ? value * kInfinity : flushed;
    }
  });
}

void add_narrow_errors(std::span<double> values, const Format& format, double shift, bool overflows,
                       bool spares_what_fits) {
  const BinaryGrid grid(format.fraction_bits, format.min_exponent());
  // A kernel need not round here, and then keeps its earlier errors. They matter if equal values cancel, so
  // the last digits of a value survive the rounding.
  const BinaryGrid finer(format.fraction_bits + 5, format.min_exponent());
  const double after = 1 / shift;
  const double largest = overflows ? max_value(format) : kInfinity;
  const double spared_share = spares_what_fits ? kNearlyRepresentable : -1;
  vectorized([=, data = values.data(), count = std::ssize(values)] {
    for (int64_t i = 0; i < count; ++i) {
      const double value = data[i];
      const double rounded = grid.round(value);
      const double shifted = value * shift;
      const double last_digits = std::fabs(value) < kInfinity ? shifted - finer.round(shifted) : 0;
      const double erring = (grid.round(shifted) + last_digits) * after;
      const double kept = std::fabs(rounded - value) <= spared_share * std::fabs(value) ? value : erring;
      data[i] = std::fabs(rounded) > largest ? value * kInfinity : kept;
    }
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
  // Both passes work on a run while it is in the first cache.
  for (size_t first = 0; first < values.size(); first += 8 * kRun) {
    const std::span run = values.subspan(first, std::min<size_t>(8 * kRun, values.size() - first));
    if (fine.bias != 0 || &narrow == &kF32) add_fine_errors(run, fine, shift_, overflows);
    if (&narrow != &kF32 && !is_skipped) add_narrow_errors(run, narrow, shift_, overflows, spares_what_fits);
  }
}

}  // namespace fpconform
