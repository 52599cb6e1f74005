#include "framework/accumulator.h"

#include <array>
#include <bit>
#include <vector>

#include "framework/lists.h"

namespace fpconform {
namespace {

constexpr std::string_view kRiscvPrefix = "riscv-dot";

Accumulator nvidia_unit(const char* name, int terms, int alignment_bits, int result_bits,
                        UnitDesign design = {}, UnitScales scales = UnitScales::none) {
  design.is_of_gpu = design.is_nvidia = true;
  return {.name = name,
          .terms = terms,
          .alignment_bits = alignment_bits,
          .result_bits = result_bits,
          .rounding = StepRounding::toward_zero,
          .scales = scales,
          .design = design};
}

// Where a unit fuses fewer 16-bit terms than 8-bit ones, `terms` is the smaller count, which covers both.
Accumulator amd_unit(const char* name, Engine engine, int terms, int alignment_bits) {
  return {.name = name,
          .terms = terms,
          .alignment_bits = alignment_bits,
          .design = {.engine = engine, .is_of_gpu = true}};
}

Accumulator cdna4_unit() {
  Accumulator unit = amd_unit("cdna4", Engine::cdna4, 8, 13);
  unit.promote_every = 8;
  unit.scale_blocks = ScaleBlocks::separate;
  unit.scales = UnitScales::mx32;
  return unit;
}

Accumulator assumed_cdna5_unit() {
  Accumulator unit = amd_unit("cdna5-assumed", Engine::unknown, 16, 13);
  unit.result_bits = 13;
  unit.rounding = StepRounding::toward_zero;
  unit.promote_every = 32;
  unit.scale_blocks = ScaleBlocks::separate;
  return unit;
}

// The count of terms follows the vector length, and each doubling of it brings one more guard bit.
Accumulator riscv_unit(int terms) {
  return {
      .name = std::string(kRiscvPrefix) + std::to_string(terms),
      .terms = terms,
      .alignment_bits = kF32.fraction_bits + std::countr_zero(std::bit_ceil(static_cast<unsigned>(terms))),
      .rounding = StepRounding::to_odd,
      .shifted_out = ShiftedOut::sticky,
      .addend = Addend::after_rounding,
      .zero = ZeroOfSum::positive,
      .flags = RaisedFlags::invalid_and_overflow};
}

Accumulator arm_unit(const char* name, int terms, const Format& sum) {
  return {.name = name,
          .terms = terms,
          .result_bits = sum.fraction_bits,
          .format = &sum,
          .zero = ZeroOfSum::ieee,
          .flags = RaisedFlags::none};
}

Accumulator named_accumulator(std::string_view name) {
  if (const std::string word = normalized(name); word.starts_with(kRiscvPrefix)) {
    return riscv_unit(static_cast<int>(
        parse_integer("the N of riscv-dotN", word.substr(kRiscvPrefix.size()), 1, kMostTermsOfStep)));
  }
  return known_accumulators()[parse_choice("accumulator", name,
                                           texts_of(known_accumulators(), &Accumulator::name))];
}

}  // namespace

bool Accumulator::applies_scales(const Format& scale, int64_t width) const {
  if (scales == UnitScales::bytes) return scale.bytes() == 1 && (width == 16 || width == 32);
  return scales == UnitScales::mx32 && &scale == &kE8m0 && width == 32;
}

void Accumulator::hold_sum_in(const Format& sum) {
  format = &sum;
  if (design.is_nvidia && format == &kF16 && rounding == StepRounding::toward_zero)
    rounding = StepRounding::nearest_even;
}

std::span<const Accumulator> known_accumulators() {
  static const std::array known{
      Accumulator{},
      nvidia_unit("blackwell-fp4", 64, 35, 23, {.engine = Engine::nvidia_fp4}, UnitScales::bytes),
      nvidia_unit("blackwell-fp8", 32, 25, 23, {}, UnitScales::mx32),
      nvidia_unit("hopper", 16, 25, 23, {.is_16_bit = true}),
      nvidia_unit("fp8-via-fp16", 8, 25, 23, {.engine = Engine::via_f16, .is_16_bit = true}),
      amd_unit("cdna3", Engine::cdna3, 8, 24),
      amd_unit("rdna4", Engine::rdna4, 4, 24),
      nvidia_unit("ampere", 8, 24, 23, {.is_16_bit = true, .least_exponent = -132}),
      nvidia_unit("volta", 4, 23, 23, {.is_16_bit = true}),
      cdna4_unit(),
      assumed_cdna5_unit(),
      nvidia_unit("hopper-fp8", 32, 13, 13),
      nvidia_unit("ada-fp8", 16, 13, 13),
      Accumulator{.name = "fp16", .result_bits = kF16.fraction_bits, .format = &kF16},
      riscv_unit(16),
      arm_unit("arm-fdot4", 4, kF32),
      arm_unit("arm-fdot2", 2, kF16),
  };
  return known;
}

Accumulator parse_accumulator(std::string_view text) {
  const size_t colon = text.find(':');
  Accumulator accumulator = named_accumulator(text.substr(0, colon));
  if (colon != std::string_view::npos) {
    accumulator.promote_every = parse_integer("the promotion interval", text.substr(colon + 1), 1, 1 << 30);
  }
  return accumulator;
}

}  // namespace fpconform
