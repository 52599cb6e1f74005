#include "references/units/amd_units.h"

#include <array>

namespace fpconform {
namespace {

constexpr Code kAmdNan = 0xFFC00000;
constexpr Code kRdnaNan = 0xFFC00A3D;

// These round to a multiple of 2^q: toward zero, and toward minus infinity.
double cut(double value, int q) { return std::trunc(value * power_of_two(-q)) * power_of_two(q); }
double floored(double value, int q) { return std::floor(value * power_of_two(-q)) * power_of_two(q); }

struct AmdProducts {
  std::array<StepTerm, 32> products;
  int size = 0;
  double nonfinite = 0;  // the sum of the products that are not finite
  bool has_nan_factor = false;
};

// Aligns the products from `first` up to `end`, `step` apart, to their largest exponent, and adds them.
template <class Align>
StepTerm group_sum(const AmdProducts& block, int first, int end, int step, int bits, Align align) {
  StepTerm sum = kNoTerm;
  for (int i = first; i < end; i += step) sum.exponent = std::max(sum.exponent, block.products[i].exponent);
  if (sum.exponent == kNoExponent) return sum;
  for (int i = first; i < end; i += step) sum.value += align(block.products[i].value, sum.exponent - bits);
  return sum;
}

// A zero result is +0.
Code nearest_f32(double value) {
  return std::bit_cast<Code>(static_cast<float>(round_to(value, kF32) + 0.0));
}

// CDNA's units sum groups of products apart, join the groups and then c while rounding down, and round the
// total to nearest.
Code cdna_step(const Accumulator& unit, const AmdProducts& block, Code c_code, bool narrow_operands) {
  double c = decode(kF32, c_code);
  double special = block.nonfinite + c;
  for (int i = 0; !narrow_operands && i < block.size; ++i) {
    if (std::fabs(block.products[i].value) >= 0x1p128) special += block.products[i].value * kInfinity;
  }
  if (!std::isfinite(special)) return std::isnan(special) ? kAmdNan : nearest_f32(special);

  StepTerm sum = kNoTerm;
  const auto merge = [&](const StepTerm& group) {
    if (group.exponent == kNoExponent) return;
    sum.exponent = std::max(sum.exponent, group.exponent);
    sum.value = floored(sum.value, sum.exponent - 24) + floored(group.value, sum.exponent - 24);
  };
  if (!narrow_operands) {
    merge(group_sum(block, 0, block.size, 1, 24, cut));
  } else if (unit.design.engine == Engine::cdna3) {
    for (const int parity : {0, 1}) merge(group_sum(block, parity, block.size, 2, unit.alignment_bits, cut));
  } else {
    for (int first = 0; first < block.size; first += 8)
      merge(group_sum(block, first, first + 8, 1, unit.alignment_bits, cut));
  }
  const int c_exponent = stored_exponent(c, kF32);
  const int exponent = std::max(sum.exponent, c_exponent);
  if (narrow_operands && c_exponent < exponent - 25) c = 0;
  const double total = floored(sum.value, exponent - 32) + floored(c, exponent - 24);
  return nearest_f32(floored(total, stored_exponent(total, kF32) - 31));
}

// RDNA4 sums each half of the products apart, rounds both halves and c down at one last place, and rounds
// their sum to nearest.
Code rdna_step(const Accumulator& unit, const AmdProducts& block, Code c_code, bool narrow_operands) {
  const Code invalid = narrow_operands ? kRdnaNan : kAmdNan;
  double c = decode(kF32, c_code);
  if (std::isnan(block.nonfinite)) return block.has_nan_factor ? kRdnaNan : invalid;
  if (std::isnan(c)) return c_code | 0x00400000;
  if (const double special = block.nonfinite + c; !std::isfinite(special))
    return std::isnan(special) ? invalid : nearest_f32(special);

  const StepTerm low = group_sum(block, 0, block.size / 2, 1, unit.alignment_bits, floored);
  const StepTerm high = group_sum(block, block.size / 2, block.size, 1, unit.alignment_bits, floored);
  const int q = std::max(std::max(low.exponent, high.exponent) - 24, stored_exponent(c, kF32) - 26);
  if (std::fabs(c) < power_of_two(q) && q > -126) c = 0;
  return nearest_f32(floored(low.value, q) + floored(high.value, q) + floored(c, q));
}

}  // namespace

Code amd_step(const Accumulator& unit, const Products& products, size_t first, int count, Code c,
              bool narrow_operands) {
  AmdProducts block{.size = count};
  block.products.fill(kNoTerm);
  for (size_t k = first; k < std::min(first + static_cast<size_t>(count), products.size()); ++k) {
    if (const StepTerm product = products[k]; std::isfinite(product.value)) {
      block.products[k - first] = product;
    } else {
      block.nonfinite += product.value;
      block.has_nan_factor = block.has_nan_factor || products.has_nan_factor(k);
    }
  }
  return (unit.design.engine == Engine::rdna4 ? rdna_step : cdna_step)(unit, block, c, narrow_operands);
}

}  // namespace fpconform
