#pragma once

// AMD's instructions that act within one lane.

#include "backends/gpu/kernels/basics.h"

namespace fpconform::gpu::FPCONFORM_ISA {

#ifdef __gfx942__
constexpr float kLargestFp8 = 240;
#else
constexpr float kLargestFp8 = 448;
#endif
constexpr float kLargestBf8 = 57344;

FPCONFORM_DEVICE int group_index() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }
FPCONFORM_DEVICE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }
FPCONFORM_DEVICE float two_to_the(float x) { return __builtin_amdgcn_exp2f(x); }
FPCONFORM_DEVICE float square_root(float x) { return __builtin_sqrtf(x); }

FPCONFORM_DEVICE float widen_f16(Word code) {
  return static_cast<float>(bits_as<_Float16>(static_cast<unsigned short>(code)));
}
FPCONFORM_DEVICE Word narrow_f16(float x) { return bits_as<unsigned short>(static_cast<_Float16>(x)); }

// gfx942 and gfx1201 have no instruction for it.
FPCONFORM_DEVICE Word narrow_bf16(float x) {
  const Word bits = bits_as<Word>(x);
  return is_nan(x) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

FPCONFORM_DEVICE Values widen_bytes(Type type, Word bytes) {
  const int word = static_cast<int>(bytes);
  if (type == Type::fp8) {
    return {{__builtin_amdgcn_cvt_f32_fp8(word, 0), __builtin_amdgcn_cvt_f32_fp8(word, 1),
             __builtin_amdgcn_cvt_f32_fp8(word, 2), __builtin_amdgcn_cvt_f32_fp8(word, 3)}};
  }
  return {{__builtin_amdgcn_cvt_f32_bf8(word, 0), __builtin_amdgcn_cvt_f32_bf8(word, 1),
           __builtin_amdgcn_cvt_f32_bf8(word, 2), __builtin_amdgcn_cvt_f32_bf8(word, 3)}};
}

// The instructions overflow to NaN or infinity, so saturation is a clamp before them.
FPCONFORM_DEVICE Word narrow_bytes(const Narrowing& to, Values x) {
  if (to.saturate) {
    for (int i = 0; i < kQuad; ++i) x[i] = clamped(x[i], to.type == Type::fp8 ? kLargestFp8 : kLargestBf8);
  }
  if (to.type == Type::fp8) {
    const int low = __builtin_amdgcn_cvt_pk_fp8_f32(x[0], x[1], 0, false);
    return static_cast<Word>(__builtin_amdgcn_cvt_pk_fp8_f32(x[2], x[3], low, true));
  }
  const int low = __builtin_amdgcn_cvt_pk_bf8_f32(x[0], x[1], 0, false);
  return static_cast<Word>(__builtin_amdgcn_cvt_pk_bf8_f32(x[2], x[3], low, true));
}

}  // namespace fpconform::gpu::FPCONFORM_ISA
