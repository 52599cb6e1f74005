#pragma once

// The ways in which the operands of a matmul are scaled. Each one's name is a part of its cases' ids.

#include "cases/matmul/draft.h"

namespace fpconform {

inline constexpr Scaling kUnscaled{"unscaled", nullptr, {kWhole, kWhole}, {kWhole, kWhole}};
inline constexpr Scaling kTensor{"tensor", &kF32, {kWhole, kWhole}, {kWhole, kWhole}};
inline constexpr Scaling kRow{"row", &kF32, {1, kWhole}, {1, kWhole}};
inline constexpr Scaling kVectors{"1x128", &kF32, {1, 128}, {1, 128}};
inline constexpr Scaling kHalfVectors{"1x128-f16", &kF16, {1, 128}, {1, 128}};
inline constexpr Scaling kVectorsAndTiles{"1x128-128x128", &kF32, {1, 128}, {128, 128}};
inline constexpr Scaling kTiles{"128x128", &kF32, {128, 128}, {128, 128}};
inline constexpr Scaling kMx32{"mx32", &kE8m0, {1, 32}, {1, 32}};
inline constexpr Scaling kMx16{"mx16", &kE8m0, {1, 16}, {1, 16}};
inline constexpr Scaling kNvfp4Scaling{"nvfp4", &kUe4m3, {1, 16}, {1, 16}, true};

inline constexpr Scaling kPowerVectors{"1x128-e8m0", &kE8m0, {1, 128}, {1, 128}};

// For two operands of integers.
inline constexpr Scaling kOnlyZeros{"zero", nullptr, {kWhole, kWhole}, {1, kWhole},
                                    false,  true,    Zeros::of_both};
inline constexpr Scaling kTensorWithZero{"tensor-zero", &kF32, {kWhole, kWhole}, {kWhole, kWhole},
                                         false,         true,  Zeros::of_a};
inline constexpr Scaling kRowWithZero{"row-zero", &kF32, {1, kWhole}, {1, kWhole}, false, true, Zeros::of_a};
inline constexpr Scaling kRowAndVectors{"row-1x128", &kF32, {1, kWhole}, {1, 128}};

// For 16-bit activations, which have no scales.
constexpr Scaling weights_only(std::string_view name, const Format& format, Block block,
                               Zeros zeros = Zeros::none) {
  return {name, &format, {kWhole, kWhole}, block, format.name == kUe4m3.name, false, zeros};
}
inline constexpr Scaling kWeightsByTensor = weights_only("tensor", kF32, {kWhole, kWhole});
inline constexpr Scaling kWeightsByRow = weights_only("row", kF32, {1, kWhole});
inline constexpr Scaling kWeightsByTile = weights_only("128x128", kF32, {128, 128});
inline constexpr Scaling kMxWeights = weights_only("mx32", kE8m0, {1, 32});
inline constexpr Scaling kNvfp4Weights = weights_only("nvfp4", kUe4m3, {1, 16});

// The scales of integer weights have the format of the activations.
template <const Format& Activations>
struct IntegerWeights {
  static constexpr Scaling kByRow = weights_only("row", Activations, {1, kWhole});
  static constexpr Scaling kBy32 = weights_only("1x32", Activations, {1, 32});
  static constexpr Scaling kBy128 = weights_only("1x128", Activations, {1, 128});
  static constexpr Scaling kZerosBy128 = weights_only("1x128-zero", Activations, {1, 128}, Zeros::of_b);
  static constexpr std::array kZerosByOthers{weights_only("1x32-zero", Activations, {1, 32}, Zeros::of_b),
                                             weights_only("1x64-zero", Activations, {1, 64}, Zeros::of_b),
                                             weights_only("1x256-zero", Activations, {1, 256}, Zeros::of_b),
                                             weights_only("1x512-zero", Activations, {1, 512}, Zeros::of_b)};
  static constexpr Scaling kOffsetsBy32 = weights_only("1x32-offset", Activations, {1, 32}, Zeros::offsets);
  static constexpr Scaling kOffsetsBy64 = weights_only("1x64-offset", Activations, {1, 64}, Zeros::offsets);
};

}  // namespace fpconform
