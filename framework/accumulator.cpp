#include "framework/accumulator.h"

#include <array>
#include <vector>

namespace fpconform {

std::span<const Accumulator> known_accumulators() {
  constexpr Rounding kNearest = Rounding::nearest_even;
  constexpr Rounding kTruncate = Rounding::toward_zero;
  // Where a unit fuses fewer 16-bit terms than 8-bit ones, `terms` is the smaller count, which covers both.
  static const std::array<Accumulator, 14> known{{
      {"fp32", 1, 0, 23, &kF32, kNearest},
      {"blackwell-fp4", 64, 35, 23, &kF32, kTruncate},
      {"blackwell-fp8", 32, 25, 23, &kF32, kTruncate},
      {"hopper", 16, 25, 23, &kF32, kTruncate},
      {"fp8-via-fp16", 8, 25, 23, &kF32, kTruncate},
      {"cdna3", 8, 24, 23, &kF32, kNearest},
      {"rdna4", 4, 24, 23, &kF32, kNearest},
      {"ampere", 8, 24, 23, &kF32, kTruncate},
      {"volta", 4, 23, 23, &kF32, kTruncate},
      {"cdna4", 8, 13, 23, &kF32, kNearest, 8, ScaleBlocks::separate},
      {"cdna5-assumed", 16, 13, 13, &kF32, kTruncate, 32, ScaleBlocks::separate},
      {"hopper-fp8", 32, 13, 13, &kF32, kTruncate},
      {"ada-fp8", 16, 13, 13, &kF32, kTruncate},
      {"fp16", 1, 0, 10, &kF16, kNearest},
  }};
  return known;
}

Accumulator parse_accumulator(std::string_view text) {
  std::vector<std::string> names;
  for (const Accumulator& known : known_accumulators()) names.push_back(known.name);
  const size_t colon = text.find(':');
  Accumulator accumulator = known_accumulators()[parse_choice("accumulator", text.substr(0, colon), names)];
  if (colon != std::string_view::npos) {
    accumulator.promote_every = parse_integer("the promotion interval", text.substr(colon + 1), 1, 1 << 30);
  }
  return accumulator;
}

}  // namespace fpconform
