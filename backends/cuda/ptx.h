#pragma once

// One function for each PTX instruction that the kernels use, and no logic: the emulator has its own.

#include "backends/gpu/kernels/basics.h"

namespace fpconform::gpu::FPCONFORM_ISA::ptx {

using Half = unsigned short;

FPCONFORM_DEVICE Word ctaid_x() { return blockIdx.x; }
FPCONFORM_DEVICE Word tid_x() { return threadIdx.x; }

#define FPCONFORM_UNARY(name, To, to, From, from, instruction) \
  FPCONFORM_DEVICE To name(From a) {                           \
    To d;                                                      \
    asm(instruction : "=" to(d) : from(a));                    \
    return d;                                                  \
  }
// The first operand goes to the upper half.
#define FPCONFORM_PAIR(name, instruction)                \
  FPCONFORM_DEVICE Half name(float upper, float lower) { \
    Half d;                                              \
    asm(instruction : "=h"(d) : "f"(upper), "f"(lower)); \
    return d;                                            \
  }

FPCONFORM_UNARY(ex2_approx, float, "f", float, "f", "ex2.approx.f32 %0, %1;")
FPCONFORM_UNARY(sqrt_rn, float, "f", float, "f", "sqrt.rn.f32 %0, %1;")
FPCONFORM_UNARY(cvt_f32_f16, float, "f", Half, "h", "cvt.f32.f16 %0, %1;")
FPCONFORM_UNARY(cvt_rn_f16_f32, Half, "h", float, "f", "cvt.rn.f16.f32 %0, %1;")
FPCONFORM_UNARY(cvt_rn_bf16_f32, Half, "h", float, "f", "cvt.rn.bf16.f32 %0, %1;")
FPCONFORM_UNARY(cvt_f16x2_e4m3x2, Word, "r", Half, "h", "cvt.rn.f16x2.e4m3x2 %0, %1;")
FPCONFORM_UNARY(cvt_f16x2_e5m2x2, Word, "r", Half, "h", "cvt.rn.f16x2.e5m2x2 %0, %1;")
FPCONFORM_PAIR(cvt_satfinite_e4m3x2, "cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;")
FPCONFORM_PAIR(cvt_satfinite_e5m2x2, "cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;")

#if __CUDA_ARCH__ >= 1000
// A pair of E2M1 codes is one byte, which C++ holds in the low half of a 16-bit register.
FPCONFORM_UNARY(cvt_f16x2_e2m1x2, Word, "r", Half, "h",
                "{ .reg .b8 pair, rest; mov.b16 {pair, rest}, %1; cvt.rn.f16x2.e2m1x2 %0, pair; }")
FPCONFORM_UNARY(cvt_f16x2_e2m3x2, Word, "r", Half, "h", "cvt.rn.f16x2.e2m3x2 %0, %1;")
FPCONFORM_UNARY(cvt_f16x2_e3m2x2, Word, "r", Half, "h", "cvt.rn.f16x2.e3m2x2 %0, %1;")
FPCONFORM_UNARY(cvt_bf16x2_ue8m0x2, Word, "r", Half, "h", "cvt.rn.bf16x2.ue8m0x2 %0, %1;")
FPCONFORM_PAIR(cvt_satfinite_e2m1x2,
               "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %1, %2; cvt.u16.u8 %0, pair; }")
FPCONFORM_PAIR(cvt_satfinite_e2m3x2, "cvt.rn.satfinite.e2m3x2.f32 %0, %1, %2;")
FPCONFORM_PAIR(cvt_satfinite_e3m2x2, "cvt.rn.satfinite.e3m2x2.f32 %0, %1, %2;")
FPCONFORM_PAIR(cvt_rz_ue8m0x2, "cvt.rz.ue8m0x2.f32 %0, %1, %2;")
FPCONFORM_PAIR(cvt_rp_ue8m0x2, "cvt.rp.ue8m0x2.f32 %0, %1, %2;")
FPCONFORM_PAIR(cvt_rz_satfinite_ue8m0x2, "cvt.rz.satfinite.ue8m0x2.f32 %0, %1, %2;")
FPCONFORM_PAIR(cvt_rp_satfinite_ue8m0x2, "cvt.rp.satfinite.ue8m0x2.f32 %0, %1, %2;")
#endif

// Guarded loads come before it, and every lane must arrive at the instruction together.
#define FPCONFORM_MMA(qualifiers, types, tail, ...)                                     \
  __syncwarp();                                                                         \
  asm volatile("mma.sync.aligned.m16n8k32.row.col" qualifiers ".f32." types ".f32" tail \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), ##__VA_ARGS__)
#define FPCONFORM_MMA_BY_TYPES(qualifiers, ...)          \
  if constexpr (kA == Type::fp8 && kB == Type::fp8) {    \
    FPCONFORM_MMA(qualifiers, "e4m3.e4m3", __VA_ARGS__); \
  } else if constexpr (kA == Type::fp8) {                \
    FPCONFORM_MMA(qualifiers, "e4m3.e5m2", __VA_ARGS__); \
  } else if constexpr (kB == Type::fp8) {                \
    FPCONFORM_MMA(qualifiers, "e5m2.e4m3", __VA_ARGS__); \
  } else {                                               \
    FPCONFORM_MMA(qualifiers, "e5m2.e5m2", __VA_ARGS__); \
  }
#define FPCONFORM_MMA_OPERANDS " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"

template <Type kA, Type kB>
FPCONFORM_DEVICE Values mma_m16n8k32(const Array<Word, 4>& a, const Array<Word, 2>& b, Values c) {
  FPCONFORM_MMA_BY_TYPES("", FPCONFORM_MMA_OPERANDS ";")
  return c;
}

#if __CUDA_ARCH__ >= 1200
// With byte 0 and thread 0 selected for both scales.
template <Type kA, Type kB>
FPCONFORM_DEVICE Values mma_block_scale_m16n8k32(const Array<Word, 4>& a, const Array<Word, 2>& b, Values c,
                                                 Word scale_a, Word scale_b) {
  FPCONFORM_MMA_BY_TYPES(".kind::mxf8f6f4.block_scale.scale_vec::1X",
                         ".ue8m0" FPCONFORM_MMA_OPERANDS ", {%10}, {0, 0}, {%11}, {0, 0};", "r"(scale_a),
                         "r"(scale_b))
  return c;
}
#endif

}  // namespace fpconform::gpu::FPCONFORM_ISA::ptx
