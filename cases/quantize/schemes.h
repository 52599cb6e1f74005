#pragma once

// The ways in which a quantizer scales its elements. Each one's name is a part of its cases' ids.

#include "cases/values.h"

namespace fpconform {

enum class TensorScale : uint8_t { none, chosen, given };

struct Scheme {
  std::string_view name;
  Block block;
  ScaleRule rule;
  const Format* scale;
  std::array<int64_t, 2> shape;  // for the cases that have no shape of their own
  TensorScale tensor_scale = TensorScale::none;
  bool has_given_zero = false;
};

inline constexpr std::array<Scheme, 5> kF32Schemes{{
    {"tensor", {kWhole, kWhole}, ScaleRule::amax, &kF32, {16, 32}},
    {"tensor-given", {kWhole, kWhole}, ScaleRule::given, &kF32, {16, 32}},
    {"row", {1, kWhole}, ScaleRule::amax, &kF32, {64, 128}},
    {"1x128", {1, 128}, ScaleRule::amax, &kF32, {32, 256}},
    {"128x128", {128, 128}, ScaleRule::amax, &kF32, {256, 256}},
}};
inline constexpr std::array<Scheme, 4> kMxSchemes{{
    {"mx32-floor", {1, 32}, ScaleRule::floor, &kE8m0, {32, 256}},
    {"mx32-ceil", {1, 32}, ScaleRule::ceil, &kE8m0, {32, 256}},
    {"mx32-rceil", {1, 32}, ScaleRule::rceil, &kE8m0, {32, 256}},
    {"mx32-even", {1, 32}, ScaleRule::even, &kE8m0, {32, 256}},
}};
inline constexpr std::array<Scheme, 2> kNvfp4Schemes{{
    {"nvfp4", {1, 16}, ScaleRule::amax, &kUe4m3, {32, 128}, TensorScale::chosen},
    {"nvfp4-given", {1, 16}, ScaleRule::amax, &kUe4m3, {32, 128}, TensorScale::given},
}};

// The other groups of serving engines.
inline constexpr std::array<Scheme, 4> kGroupSchemes{{
    {"1x128-e8m0", {1, 128}, ScaleRule::rceil, &kE8m0, {32, 256}},
    {"1x64", {1, 64}, ScaleRule::amax, &kF32, {32, 256}},
    {"1x256", {1, 256}, ScaleRule::amax, &kF32, {16, 512}},
    {"1x512", {1, 512}, ScaleRule::amax, &kF32, {16, 1024}},
}};
inline constexpr std::array<Scheme, 3> kZeroPointSchemes{{
    {"tensor-range", {kWhole, kWhole}, ScaleRule::range, &kF32, {16, 32}},
    {"row-range", {1, kWhole}, ScaleRule::range, &kF32, {64, 128}},
    {"tensor-given-zero", {kWhole, kWhole}, ScaleRule::given, &kF32, {16, 32}, TensorScale::none, true},
}};
inline constexpr Scheme kSymmetricGroups{"1x32", {1, 32}, ScaleRule::amax, &kF32, {32, 256}};
inline constexpr Scheme kAsymmetricGroups{"1x128-range", {1, 128}, ScaleRule::range, &kF32, {32, 256}};

// Adds the attributes, `out`, and the scales as inputs or as outputs. Given ones follow from `values`, as a
// calibration might make them: in odd parts too small, so that elements must saturate.
void add_quantizer(Problem& problem, const Scheme& scheme, const Format& element, const Tensor& values,
                   int part);

}  // namespace fpconform
