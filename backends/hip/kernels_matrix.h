#pragma once

// AMD's matrix instructions, and their kernels. Code is chosen by the target's own macro: some compilers
// accept another target's builtin and then crash.

#include "backends/gpu/kernels/matmul.h"

namespace fpconform::gpu::FPCONFORM_ISA {

using Int2 = int __attribute__((vector_size(8)));
using Int8 = int __attribute__((vector_size(32)));
using Int16 = int __attribute__((vector_size(64)));
using Float4 = float __attribute__((vector_size(16)));
using Float8 = float __attribute__((vector_size(32)));

// Every instruction here makes a 16x16 tile. A lane holds row `lane % 16` of both operands and a part of that
// column of the result. The lanes of a row take turns along K, in runs of kRun bytes.
template <int kLanes, int kK, int kRun, int kBlock = 0>
struct Layout {
  static constexpr int kRows = 16;
  static constexpr int kColumns = 16;
  static constexpr int kDepth = kK;
  static constexpr int kScaleBlock = kBlock;
  static constexpr int kLanesPerRow = kLanes / 16;
  static constexpr int kWordsA = kK / kLanesPerRow / 4;
  static constexpr int kWordsB = kWordsA;
  static constexpr int kSums = 16 / kLanesPerRow;
  using Words = Array<Word, kWordsA>;
  using Sums = Array<float, kSums>;

  static FPCONFORM_DEVICE Place word_of_a(int lane, int word) {
    const int byte = 4 * word;
    return {lane % 16, (byte / kRun * kRun * kLanesPerRow) + (lane / 16 * kRun) + (byte % kRun)};
  }
  static FPCONFORM_DEVICE Place word_of_b(int lane, int word) { return word_of_a(lane, word); }
  static FPCONFORM_DEVICE Place sum_at(int lane, int sum) { return {(lane / 16 * kSums) + sum, lane % 16}; }
};

// The unscaled instructions carry the operand types in their names.
#define FPCONFORM_RETURN_BY_TYPES(prefix, suffix, ...)           \
  if constexpr (kA == Type::fp8 && kB == Type::fp8) {            \
    return bits_as<Sums>(prefix##_fp8_fp8##suffix(__VA_ARGS__)); \
  } else if constexpr (kA == Type::fp8) {                        \
    return bits_as<Sums>(prefix##_fp8_bf8##suffix(__VA_ARGS__)); \
  } else if constexpr (kB == Type::fp8) {                        \
    return bits_as<Sums>(prefix##_bf8_fp8##suffix(__VA_ARGS__)); \
  } else {                                                       \
    return bits_as<Sums>(prefix##_bf8_bf8##suffix(__VA_ARGS__)); \
  }

// The scaled ones take them as operands.
template <Type kType>
constexpr int kFormatCode = kType == Type::fp8 ? 0 : 1;  // NOLINT(modernize-avoid-c-style-cast): no cast

// A scale in a scalar register or an inline constant does not mean what it means in a vector register.
template <class Scale>
FPCONFORM_DEVICE Scale in_vector_register(PackedScales packed) {
  auto scale = static_cast<Scale>(packed);
#ifdef __AMDGCN__
  asm volatile("" : "+v"(scale));
#endif
  return scale;
}

#if defined(__gfx942__) || defined(__gfx950__)

template <Type kA, Type kB>
struct Mfma : Layout<64, 32, 8> {
  static FPCONFORM_DEVICE Sums multiply(const Words& a, const Words& b, const Sums& c) {
    FPCONFORM_RETURN_BY_TYPES(__builtin_amdgcn_mfma_f32_16x16x32, , bits_as<long>(a), bits_as<long>(b),
                              bits_as<Float4>(c), 0, 0, 0)
  }
};
FPCONFORM_MATMUL_KERNELS(mfma_16x16x32, Mfma)

#endif
#ifdef __gfx950__

// The four lanes of a row supply one block's scale each, though each holds bytes of two blocks.
template <Type kA, Type kB>
struct ScaledMfma : Layout<64, 128, 16, 32> {
  static constexpr int kScaleBytes = 1;
  static FPCONFORM_DEVICE Place scale_of_a(int lane) { return {lane % 16, lane / 16 * kScaleBlock}; }
  static FPCONFORM_DEVICE Place scale_of_b(int lane) { return scale_of_a(lane); }

  static FPCONFORM_DEVICE Sums multiply(const Words& a, const Words& b, const Sums& c, PackedScales scale_a,
                                        PackedScales scale_b) {
    return bits_as<Sums>(__builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(
        bits_as<Int8>(a), bits_as<Int8>(b), bits_as<Float4>(c), kFormatCode<kA>, kFormatCode<kB>, 0,
        in_vector_register<int>(scale_a), 0, in_vector_register<int>(scale_b)));
  }
};
FPCONFORM_MATMUL_KERNELS(mfma_scale_16x16x128, ScaledMfma)

#endif
#if defined(__gfx1200__) || defined(__gfx1201__)

template <Type kA, Type kB>
struct Wmma : Layout<32, 16, 8> {
  static FPCONFORM_DEVICE Sums multiply(const Words& a, const Words& b, const Sums& c) {
    FPCONFORM_RETURN_BY_TYPES(__builtin_amdgcn_wmma_f32_16x16x16, _w32_gfx12, bits_as<Int2>(a),
                              bits_as<Int2>(b), bits_as<Float8>(c))
  }
};
FPCONFORM_MATMUL_KERNELS(wmma_16x16x16, Wmma)

#endif
#if defined(__gfx1250__) || defined(__gfx1251__)

template <Type kA, Type kB>
struct Wmma : Layout<32, 64, 32> {
  static FPCONFORM_DEVICE Sums multiply(const Words& a, const Words& b, const Sums& c) {
    FPCONFORM_RETURN_BY_TYPES(__builtin_amdgcn_wmma_f32_16x16x64, , bits_as<Int8>(a), bits_as<Int8>(b), 0,
                              bits_as<Float8>(c), false, false)
  }
};
FPCONFORM_MATMUL_KERNELS(wmma_16x16x64, Wmma)

// Both lanes of a row load all of its scales, and the instruction reads those of the lower half of the wave.
template <int kBlock>
struct ScaledLayout : Layout<32, 128, 16, kBlock> {
  static constexpr int kScaleBytes = 128 / kBlock;
  static FPCONFORM_DEVICE Place scale_of_a(int lane) { return {lane % 16, 0}; }
  static FPCONFORM_DEVICE Place scale_of_b(int lane) { return scale_of_a(lane); }
};

template <Type kA, Type kB>
struct ScaledWmma : ScaledLayout<32> {
  static FPCONFORM_DEVICE Sums multiply(const Words& a, const Words& b, const Sums& c, PackedScales scale_a,
                                        PackedScales scale_b) {
    return bits_as<Sums>(__builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
        kFormatCode<kA>, bits_as<Int16>(a), kFormatCode<kB>, bits_as<Int16>(b), 0, bits_as<Float8>(c), 0, 0,
        in_vector_register<int>(scale_a), 0, 0, in_vector_register<int>(scale_b), false, false));
  }
};
FPCONFORM_MATMUL_KERNELS(wmma_scale_16x16x128, ScaledWmma)

template <Type kA, Type kB>
struct Scaled16Wmma : ScaledLayout<16> {
  static FPCONFORM_DEVICE Sums multiply(const Words& a, const Words& b, const Sums& c, PackedScales scale_a,
                                        PackedScales scale_b) {
    return bits_as<Sums>(__builtin_amdgcn_wmma_scale16_f32_16x16x128_f8f6f4(
        kFormatCode<kA>, bits_as<Int16>(a), kFormatCode<kB>, bits_as<Int16>(b), 0, bits_as<Float8>(c), 0, 0,
        in_vector_register<long>(scale_a), 0, 0, in_vector_register<long>(scale_b), false, false));
  }
};
FPCONFORM_MATMUL_KERNELS(wmma_scale16_16x16x128, Scaled16Wmma)

#endif

}  // namespace fpconform::gpu::FPCONFORM_ISA
