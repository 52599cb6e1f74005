#pragma once

// Models of the instructions in ptx.h. The layouts are written from the PTX manual, apart from the kernels'
// own.

#include <cmath>

#include "backends/gpu/emulator/kernel_macros.h"
#include "backends/gpu/emulator/numbers.h"
#include "backends/gpu/kernels/basics.h"

namespace fpconform::gpu::FPCONFORM_ISA::ptx {

using Half = unsigned short;

namespace model {

using emulator::Cell;

inline cpu::Encoder encoder(std::string_view format, bool saturate,
                            cpu::Round round = cpu::Round::nearest_even) {
  return {cpu::codec_of(format), round, saturate};
}

inline const emulator::Decoder kE4m3 = emulator::decoder_of("e4m3");
inline const emulator::Decoder kE5m2 = emulator::decoder_of("e5m2");
inline const cpu::Encoder kToF16 = encoder("f16", false);
inline const cpu::Encoder kToBf16 = encoder("bf16", false);

#if __CUDA_ARCH__ == 890
inline constexpr emulator::Arithmetic kArithmetic{16, 52, 13};
#else
inline constexpr emulator::Arithmetic kArithmetic{32, 52, 23};
#endif

// In the manual's terms, groupID is lane / 4 and threadID_in_group is lane % 4.
inline const emulator::MatrixLayout kM16n8k32(
    32, 8, 32,
    [](int lane, int i) {
      const bool upper_rows = i < 4 || (i >= 8 && i < 12);
      return Cell{(lane >> 2) + (upper_rows ? 0 : 8), (lane % 4 * 4) + (i & 3) + (i < 8 ? 0 : 16)};
    },
    [](int lane, int i) { return Cell{lane >> 2, (lane % 4 * 4) + (i & 3) + (i < 4 ? 0 : 16)}; },
    [](int lane, int i) { return Cell{(lane >> 2) + (i < 2 ? 0 : 8), (lane % 4 * 2) + (i & 1)}; });

template <Type kType, int kWords>
emulator::Fragment fragment(const Array<Word, kWords>& registers) {
  return {std::as_bytes(std::span(registers.elements)), kType == Type::fp8 ? &kE4m3 : &kE5m2};
}

}  // namespace model

inline Word ctaid_x() { return static_cast<Word>(emulator::current_group()); }
inline Word tid_x() { return static_cast<Word>(emulator::current_lane()); }
inline float ex2_approx(float x) { return std::exp2(x); }
inline float sqrt_rn(float x) { return std::sqrt(x); }

inline float cvt_f32_f16(Half code) {
  float value = 0;
  cpu::decode(model::kToF16.codec, &code, &value, 1);
  return value;
}
inline Half cvt_rn_f16_f32(float x) { return static_cast<Half>(emulator::encode_pair(model::kToF16, x, 0)); }
inline Half cvt_rn_bf16_f32(float x) {
  return static_cast<Half>(emulator::encode_pair(model::kToBf16, x, 0));
}

// The codes of a pair lie `width` bits apart.
#define FPCONFORM_WIDEN(name, format, width, to)                                             \
  inline Word name(Half pair) {                                                              \
    static const emulator::Decoder values = emulator::decoder_of(format);                    \
    return emulator::encode_pair(to, values[pair & 0xFF], values[(pair >> (width)) & 0xFF]); \
  }
#define FPCONFORM_NARROW(name, width, ...)                               \
  inline Half name(float upper, float lower) {                           \
    static const cpu::Encoder encoder = model::encoder(__VA_ARGS__);     \
    const uint32_t bytes = emulator::encode_pair(encoder, lower, upper); \
    return static_cast<Half>((bytes & 0xFF) | (bytes >> 8 << (width)));  \
  }

FPCONFORM_WIDEN(cvt_f16x2_e4m3x2, "e4m3", 8, model::kToF16)
FPCONFORM_WIDEN(cvt_f16x2_e5m2x2, "e5m2", 8, model::kToF16)
FPCONFORM_WIDEN(cvt_f16x2_e2m3x2, "e2m3", 8, model::kToF16)
FPCONFORM_WIDEN(cvt_f16x2_e3m2x2, "e3m2", 8, model::kToF16)
FPCONFORM_WIDEN(cvt_f16x2_e2m1x2, "e2m1", 4, model::kToF16)
FPCONFORM_WIDEN(cvt_bf16x2_ue8m0x2, "e8m0", 8, model::kToBf16)
FPCONFORM_NARROW(cvt_satfinite_e4m3x2, 8, "e4m3", true)
FPCONFORM_NARROW(cvt_satfinite_e5m2x2, 8, "e5m2", true)
FPCONFORM_NARROW(cvt_satfinite_e2m3x2, 8, "e2m3", true)
FPCONFORM_NARROW(cvt_satfinite_e3m2x2, 8, "e3m2", true)
FPCONFORM_NARROW(cvt_satfinite_e2m1x2, 4, "e2m1", true)
FPCONFORM_NARROW(cvt_rz_ue8m0x2, 8, "e8m0", false, cpu::Round::toward_zero)
FPCONFORM_NARROW(cvt_rp_ue8m0x2, 8, "e8m0", false, cpu::Round::up)
FPCONFORM_NARROW(cvt_rz_satfinite_ue8m0x2, 8, "e8m0", true, cpu::Round::toward_zero)
FPCONFORM_NARROW(cvt_rp_satfinite_ue8m0x2, 8, "e8m0", true, cpu::Round::up)

template <Type kA, Type kB>
Values mma_m16n8k32(const Array<Word, 4>& a, const Array<Word, 2>& b, Values c) {
  emulator::matrix_instruction(model::kM16n8k32, model::kArithmetic, 0, model::fragment<kA>(a),
                               model::fragment<kB>(b), c.elements);
  return c;
}

template <Type kA, Type kB>
Values mma_block_scale_m16n8k32(const Array<Word, 4>& a, const Array<Word, 2>& b, Values c, Word scale_a,
                                Word scale_b) {
  const auto [group, thread] = std::div(emulator::current_lane(), 4);
  emulator::Fragment left = model::fragment<kA>(a);
  emulator::Fragment right = model::fragment<kB>(b);
  if (thread < 2) left = {left.bytes, left.decoder, scale_a, 1, {group + (8 * thread), 0}};
  if (thread == 0) right = {right.bytes, right.decoder, scale_b, 1, {group, 0}};
  emulator::matrix_instruction(model::kM16n8k32, model::kArithmetic, 32, left, right, c.elements);
  return c;
}

}  // namespace fpconform::gpu::FPCONFORM_ISA::ptx
