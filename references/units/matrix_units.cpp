// Every quantity here has at most 48 significant bits, so float64 holds it exactly.

#include "references/units/matrix_units.h"

#include <cmath>
#include <optional>

#include "framework/accumulator.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr int kNoExponent = -900;
constexpr int kMostTerms = 32;
constexpr Code kAmdNan = 0xFFC00000;
constexpr Code kRdnaNan = 0xFFC00A3D;

// These round to a multiple of 2^q: toward zero, and toward minus infinity.
double cut(double value, int q) { return std::trunc(value * power_of_two(-q)) * power_of_two(q); }
double floored(double value, int q) { return std::floor(value * power_of_two(-q)) * power_of_two(q); }

int stored_exponent(double value, const Format& format) {
  return std::max(leading_bit(value), format.min_exponent());
}

// A product's exponent is that of its factors as they are stored, and is not normalized. Zero has none.
struct Product {
  double value = 0;
  int exponent = kNoExponent;
};

struct StepProducts {
  std::array<Product, kMostTerms> products;
  int size = 0;
  double nonfinite = 0;  // the sum of the products that are not finite
  bool has_nan_factor = false;
};

// Aligns the products from `first` up to `end`, `step` apart, to their largest exponent, and adds them.
template <class Align>
Product group_sum(const StepProducts& block, int first, int end, int step, int bits, Align align) {
  Product sum;
  for (int i = first; i < end; i += step) sum.exponent = std::max(sum.exponent, block.products[i].exponent);
  if (sum.exponent == kNoExponent) return sum;
  for (int i = first; i < end; i += step) sum.value += align(block.products[i].value, sum.exponent - bits);
  return sum;
}

// A zero result is +0.
Code encoded(double value, const Format& format, Rounding rounding) {
  Rounded rounded = std::isinf(value) ? Rounded{value < 0, format.max_code() + 1}
                                      : round_unbounded(value, format, rounding);
  rounded.magnitude = std::min<int64_t>(rounded.magnitude, format.max_code() + 1);
  return static_cast<Code>(rounded.magnitude) |
         (rounded.negative && rounded.magnitude != 0 ? format.sign_mask() : 0);
}

// NVIDIA's units truncate every product and c at one last place, add them exactly, and truncate the sum. An
// f16 sum is rounded to nearest instead.
Code nvidia_block(const MatrixUnit& unit, const StepProducts& block, Code c_code, const Format& format) {
  const double c = decode(format, c_code);
  if (const double special = block.nonfinite + c; !std::isfinite(special))
    return std::isnan(special) ? format.nan_code() : encoded(special, format, Rounding::nearest_even);
  int exponent = c == 0 ? kNoExponent : stored_exponent(c, format);
  for (int i = 0; i < block.size; ++i) exponent = std::max(exponent, block.products[i].exponent);
  if (exponent == kNoExponent) return 0;
  exponent = std::max(exponent, unit.least_exponent);
  double sum = cut(c, exponent - unit.alignment_bits);
  for (int i = 0; i < block.size; ++i) sum += cut(block.products[i].value, exponent - unit.alignment_bits);
  if (&format != &kF32) return encoded(sum, format, Rounding::nearest_even);
  return encoded(cut(sum, stored_exponent(sum, kF32) - unit.result_bits), kF32, Rounding::toward_zero);
}

// The compiler expands such a step into two f16 instructions on alternate pairs, and then an ordinary
// addition of c.
Code via_f16_block(const MatrixUnit& unit, const StepProducts& block, Code c, const Format& format) {
  Code partial = 0;
  for (const int half : {0, 2}) {
    StepProducts pairs{.size = block.size / 2, .nonfinite = block.nonfinite};
    for (int i = 0; i < pairs.size; ++i) pairs.products[i] = block.products[(i / 2 * 4) + half + (i % 2)];
    partial = nvidia_block(unit, pairs, partial, format);
  }
  const double sum = decode(format, partial) + decode(format, c);
  return std::isnan(sum) ? format.nan_code() : encoded(sum, format, Rounding::nearest_even);
}

// CDNA's units sum groups of products apart, join the groups and then c while rounding down, and round the
// total to nearest.
Code cdna_block(const MatrixUnit& unit, const StepProducts& block, Code c_code, bool narrow_operands) {
  double c = decode(kF32, c_code);
  double special = block.nonfinite + c;
  for (int i = 0; !narrow_operands && i < block.size; ++i) {
    if (std::fabs(block.products[i].value) >= 0x1p128) special += block.products[i].value * kInfinity;
  }
  if (!std::isfinite(special))
    return std::isnan(special) ? kAmdNan : encoded(special, kF32, Rounding::nearest_even);

  Product sum;
  const auto merge = [&](const Product& group) {
    if (group.exponent == kNoExponent) return;
    sum.exponent = std::max(sum.exponent, group.exponent);
    sum.value = floored(sum.value, sum.exponent - 24) + floored(group.value, sum.exponent - 24);
  };
  if (!narrow_operands) {
    merge(group_sum(block, 0, block.size, 1, 24, cut));
  } else if (unit.engine == Engine::cdna3) {
    for (const int parity : {0, 1}) merge(group_sum(block, parity, block.size, 2, unit.alignment_bits, cut));
  } else {
    for (int first = 0; first < block.size; first += 8)
      merge(group_sum(block, first, first + 8, 1, unit.alignment_bits, cut));
  }
  const int c_exponent = stored_exponent(c, kF32);
  const int exponent = std::max(sum.exponent, c_exponent);
  if (narrow_operands && c_exponent < exponent - 25) c = 0;
  const double total = floored(sum.value, exponent - 32) + floored(c, exponent - 24);
  return encoded(floored(total, stored_exponent(total, kF32) - 31), kF32, Rounding::nearest_even);
}

// RDNA4 sums each half of the products apart, rounds both halves and c down at one last place, and rounds
// their sum to nearest.
Code rdna_block(const MatrixUnit& unit, const StepProducts& block, Code c_code, bool narrow_operands) {
  const Code invalid = narrow_operands ? kRdnaNan : kAmdNan;
  double c = decode(kF32, c_code);
  if (std::isnan(block.nonfinite)) return block.has_nan_factor ? kRdnaNan : invalid;
  if (std::isnan(c)) return c_code | 0x00400000;
  if (const double special = block.nonfinite + c; !std::isfinite(special))
    return std::isnan(special) ? invalid : encoded(special, kF32, Rounding::nearest_even);

  const Product low = group_sum(block, 0, block.size / 2, 1, unit.alignment_bits, floored);
  const Product high = group_sum(block, block.size / 2, block.size, 1, unit.alignment_bits, floored);
  const int q = std::max(std::max(low.exponent, high.exponent) - 24, stored_exponent(c, kF32) - 26);
  if (std::fabs(c) < power_of_two(q) && q > -126) c = 0;
  return encoded(floored(low.value, q) + floored(high.value, q) + floored(c, q), kF32,
                 Rounding::nearest_even);
}

int block_size(const MatrixUnit& unit, int operand_bits) {
  const bool amd = contains(std::array{Engine::cdna3, Engine::cdna4, Engine::rdna4}, unit.engine);
  if (amd && operand_bits > 8) return unit.terms / 2;
  return unit.engine == Engine::cdna4 && operand_bits < 8 ? 2 * unit.terms : unit.terms;
}

StepProducts block_of(const UnitOperand& a, const UnitOperand& b, size_t first, int size) {
  StepProducts block{.size = size};
  const double scale = a.scales.empty() ? 1 : a.scales[first] * b.scales[first];
  for (size_t k = first; k < std::min(first + static_cast<size_t>(size), a.elements.size()); ++k) {
    const double value = a.elements[k] * b.elements[k] * scale;
    if (!std::isfinite(value)) {
      block.nonfinite += value;
      block.has_nan_factor = block.has_nan_factor || std::isnan(a.elements[k]) || std::isnan(b.elements[k]);
    } else if (value != 0) {
      block.products[k - first] = {value, stored_exponent(a.elements[k], *a.format) +
                                              stored_exponent(b.elements[k], *b.format) + leading_bit(scale)};
    }
  }
  return block;
}

// Each run of 16 products is added exactly, and becomes one term with the exponent of its two scales.
StepProducts fp4_block_of(const UnitOperand& a, const UnitOperand& b, size_t first, int size) {
  constexpr size_t kRun = 16;
  const auto scale_at = [](const UnitOperand& operand, size_t k) {
    return operand.scales.empty() ? 1 : operand.scales[k];
  };
  StepProducts block;
  const size_t end = std::min(first + static_cast<size_t>(size), a.elements.size());
  for (; first < end; first += kRun) {
    double sum = 0;
    bool has_term = false;
    for (size_t k = first; k < std::min(first + kRun, end); ++k) {
      sum += a.elements[k] * b.elements[k];
      has_term = has_term || a.elements[k] * b.elements[k] != 0;
    }
    const double scale = scale_at(a, first) * scale_at(b, first);
    if (!std::isfinite(sum * scale)) {
      block.nonfinite += sum * scale;
    } else if (has_term && scale != 0) {
      block.products[block.size++] = {sum * scale, stored_exponent(scale_at(a, first), *a.scale_format) +
                                                       stored_exponent(scale_at(b, first), *b.scale_format)};
    }
  }
  return block;
}

}  // namespace

bool MatrixUnit::runs_in_lanes(const Format& a, const Format& b, const Format& sum) const {
  const auto is_narrow = [](const Format& format) { return format.bytes() == 1 && format.sign_bits != 0; };
  return engine == Engine::nvidia && alignment_bits == result_bits && result_bits <= 16 && &sum == &kF32 &&
         is_narrow(a) && is_narrow(b);
}

bool MatrixUnit::applies_scales(const Format& scale, int64_t width) const {
  if (engine == Engine::nvidia_fp4) return scale.bytes() == 1 && (width == 16 || width == 32);
  return takes_scales && &scale == &kE8m0 && width == 32;
}

std::span<const MatrixUnit> matrix_units() {
  using enum Engine;
  static constexpr std::array<MatrixUnit, 11> kUnits{{
      {"ada-fp8", nvidia, 16, 13, 13},
      {"hopper-fp8", nvidia, 32, 13, 13},
      {"blackwell-fp8", nvidia, 32, 25, 23, false, true},
      {"fp8-via-fp16", via_f16, 32, 25, 23, true},
      {"cdna3", cdna3, 16, 24, 23},
      {"cdna4", cdna4, 16, 13, 23, false, true},
      {"rdna4", rdna4, 8, 24, 23},
      {"volta", nvidia, 4, 23, 23, true},
      {"ampere", nvidia, 8, 24, 23, true, false, -132},
      {"hopper", nvidia, 16, 25, 23, true},
      {"blackwell-fp4", nvidia_fp4, 64, 35, 23, false, true},
  }};
  return kUnits;
}

const MatrixUnit* find_unit(std::string_view accumulator) {
  const auto found = std::ranges::find(matrix_units(), accumulator, &MatrixUnit::name);
  return found == matrix_units().end() ? nullptr : &*found;
}

const MatrixUnit* model_of(const Accumulator& accumulator) {
  const MatrixUnit* const unit = find_unit(accumulator.name);
  if (unit == nullptr) return nullptr;
  const Accumulator& named = *std::ranges::find(known_accumulators(), accumulator.name, &Accumulator::name);
  const bool has_f16_sums = unit->engine == Engine::nvidia || unit->engine == Engine::via_f16;
  const bool is_same = accumulator.terms == named.terms &&
                       accumulator.alignment_bits == named.alignment_bits &&
                       accumulator.result_bits == named.result_bits &&
                       (accumulator.format == &kF32 || (accumulator.format == &kF16 && has_f16_sums));
  return is_same ? unit : nullptr;
}

int64_t interval_outside_unit(const Accumulator& accumulator) {
  const Accumulator& named = *std::ranges::find(known_accumulators(), accumulator.name, &Accumulator::name);
  return accumulator.promote_every == named.promote_every ? 0 : accumulator.promote_every;
}

Code run_unit(const MatrixUnit& unit, const UnitOperand& a, const UnitOperand& b, Code c, const Format& sum) {
  const auto as_stored = [&](UnitOperand operand) {
    if (unit.is_16_bit && operand.format->bits() <= 8) operand.format = &kF16;
    return operand;
  };
  const int operand_bits = std::max(a.format->bits(), b.format->bits());
  const int size = block_size(unit, operand_bits);
  for (size_t first = 0; first < a.elements.size(); first += static_cast<size_t>(size)) {
    const StepProducts block = (unit.engine == Engine::nvidia_fp4 ? fp4_block_of : block_of)(
        as_stored(a), as_stored(b), first, size);
    switch (unit.engine) {
      case Engine::nvidia_fp4:
      case Engine::nvidia: c = nvidia_block(unit, block, c, sum); break;
      case Engine::via_f16: c = via_f16_block(unit, block, c, sum); break;
      case Engine::cdna3:
      case Engine::cdna4: c = cdna_block(unit, block, c, operand_bits <= 8); break;
      case Engine::rdna4: c = rdna_block(unit, block, c, operand_bits <= 8); break;
    }
  }
  return c;
}

}  // namespace fpconform
