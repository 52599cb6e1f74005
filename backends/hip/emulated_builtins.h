#pragma once

// Models of the AMDGPU builtins that the kernels use. The layouts are written from AMD's descriptions, apart
// from the kernels' own.

#include <cmath>
#include <stdexcept>

#include "backends/gpu/emulator/kernel_macros.h"
#include "backends/gpu/emulator/numbers.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the names are the compiler's.
namespace fpconform::gpu::FPCONFORM_ISA {
namespace model {

using emulator::Cell;
using emulator::Fragment;
using emulator::MatrixLayout;

// By the instructions' format codes.
#ifdef __gfx942__
inline constexpr std::array kFloatFormats{"e4m3fnuz", "e5m2fnuz"};
#else
inline constexpr std::array kFloatFormats{"e4m3", "e5m2"};
#endif
inline const std::array kDecoders{emulator::decoder_of(kFloatFormats[0]),
                                  emulator::decoder_of(kFloatFormats[1])};
inline const std::array kEncoders{cpu::Encoder{cpu::codec_of(kFloatFormats[0])},
                                  cpu::Encoder{cpu::codec_of(kFloatFormats[1])}};

#ifdef __gfx950__
inline constexpr emulator::Arithmetic kArithmetic{8, 13, 0};
#elif defined(__gfx1250__)
inline constexpr emulator::Arithmetic kArithmetic{16, 13, 0};
#else
inline constexpr emulator::Arithmetic kArithmetic{16, 52, 0};
#endif

// `k_of` takes the lane's group of sixteen and the number of the byte.
inline MatrixLayout square(int lanes, int depth, int (*k_of)(int g, int e)) {
  const auto operand = [=](int lane, int e) { return Cell{lane % 16, k_of(lane / 16, e)}; };
  const auto sum = [=](int lane, int v) {
    return Cell{((lanes == 64 ? 4 : 8) * (lane / 16)) + v, lane % 16};
  };
  return {lanes, 16, depth, operand, operand, sum};
}

inline const MatrixLayout kMfma32 = square(64, 32, [](int g, int e) { return (8 * g) + e; });
inline const MatrixLayout kMfma128 =
    square(64, 128, [](int g, int e) { return (64 * (e / 16)) + (16 * g) + (e % 16); });
inline const MatrixLayout kWmma16 = square(32, 16, [](int g, int e) { return (8 * g) + e; });
inline const MatrixLayout kWmma64 = square(32, 64, [](int g, int e) { return (32 * g) + e; });
inline const MatrixLayout kWmma128 =
    square(32, 128, [](int g, int e) { return (32 * (e / 16)) + (16 * g) + (e % 16); });

template <class Registers>
Fragment fragment(const Registers& registers, int format) {
  return {std::as_bytes(std::span(&registers, 1)), &kDecoders.at(static_cast<size_t>(format))};
}

// The last operands select modifiers that the kernels do not use.
template <class Sums, class... Modifiers>
Sums multiply(const MatrixLayout& layout, int scale_block, const Fragment& a, const Fragment& b,
              const Sums& c, Modifiers... modifiers) {
  if ((... || (static_cast<int>(modifiers) != 0))) throw std::logic_error("this modifier is not modelled");
  auto sums = std::bit_cast<std::array<float, sizeof(Sums) / sizeof(float)>>(c);
  emulator::matrix_instruction(layout, kArithmetic, scale_block, a, b, sums);
  return std::bit_cast<Sums>(sums);
}

// Lane r + 16 * block has the scale of that block of row r, in the byte that the instruction names.
inline Fragment with_mfma_scale(Fragment operand, int byte, int scale) {
  const int lane = emulator::current_lane();
  operand.scales = static_cast<uint32_t>(scale) >> (8 * byte);
  operand.scale_count = 1;
  operand.scale_cell = {lane % 16, lane / 16};
  return operand;
}

// Lane r + 16 * half has all the scales of row r.
template <class Scales>
Fragment with_wmma_scales(Fragment operand, int half, Scales scales) {
  const int lane = emulator::current_lane();
  operand.scales = static_cast<std::make_unsigned_t<Scales>>(scales);
  operand.scale_count = lane / 16 == half ? sizeof(Scales) : 0;
  operand.scale_cell = {lane % 16, 0};
  return operand;
}

inline int pack(int format, float x, float y, int old, bool upper) {
  const uint32_t pair = emulator::encode_pair(kEncoders[static_cast<size_t>(format)], x, y);
  const auto kept = static_cast<uint32_t>(old);
  return static_cast<int>(upper ? (kept & 0xFFFF) | (pair << 16) : (kept & 0xFFFF0000) | pair);
}

inline float unpack(int format, int word, int byte) {
  return kDecoders[static_cast<size_t>(format)][(static_cast<uint32_t>(word) >> (8 * byte)) & 0xFF];
}

// Two exact products and the sum, rounded once.
inline float dot2(std::string_view format, uint32_t a, uint32_t b, float sum, bool clamp) {
  if (clamp) throw std::logic_error("this modifier is not modelled");
  const std::array words{a, b};
  std::array<float, 4> values{};
  cpu::decode(cpu::codec_of(format), words.data(), values.data(), values.size());
  return static_cast<float>((double{values[0]} * values[2]) + (double{values[1]} * values[3]) + sum);
}

}  // namespace model

template <class Pair>
float __builtin_amdgcn_fdot2(Pair a, Pair b, float sum, bool clamp) {
  return model::dot2("f16", std::bit_cast<uint32_t>(a), std::bit_cast<uint32_t>(b), sum, clamp);
}
template <class Pair>
float __builtin_amdgcn_fdot2_f32_bf16(Pair a, Pair b, float sum, bool clamp) {
  return model::dot2("bf16", std::bit_cast<uint32_t>(a), std::bit_cast<uint32_t>(b), sum, clamp);
}

inline unsigned __builtin_amdgcn_workgroup_id_x() { return static_cast<unsigned>(emulator::current_group()); }
inline unsigned __builtin_amdgcn_workitem_id_x() { return static_cast<unsigned>(emulator::current_lane()); }

// The instruction flushes subnormal results.
inline float __builtin_amdgcn_exp2f(float x) { return x < -126 ? 0 : std::exp2(x); }

inline float __builtin_amdgcn_cvt_f32_fp8(int word, int byte) { return model::unpack(0, word, byte); }
inline float __builtin_amdgcn_cvt_f32_bf8(int word, int byte) { return model::unpack(1, word, byte); }
inline int __builtin_amdgcn_cvt_pk_fp8_f32(float x, float y, int old, bool upper) {
  return model::pack(0, x, y, old, upper);
}
inline int __builtin_amdgcn_cvt_pk_bf8_f32(float x, float y, int old, bool upper) {
  return model::pack(1, x, y, old, upper);
}

#define FPCONFORM_UNSCALED_BUILTINS(types, format_a, format_b)                                               \
  template <class Sums>                                                                                      \
  Sums __builtin_amdgcn_mfma_f32_16x16x32_##types(long a, long b, Sums c, int cbsz, int abid, int blgp) {    \
    return model::multiply(model::kMfma32, 0, model::fragment(a, format_a), model::fragment(b, format_b), c, \
                           cbsz, abid, blgp);                                                                \
  }                                                                                                          \
  template <class Bytes, class Sums>                                                                         \
  Sums __builtin_amdgcn_wmma_f32_16x16x16_##types##_w32_gfx12(Bytes a, Bytes b, Sums c) {                    \
    return model::multiply(model::kWmma16, 0, model::fragment(a, format_a), model::fragment(b, format_b),    \
                           c);                                                                               \
  }                                                                                                          \
  template <class Bytes, class Sums>                                                                         \
  Sums __builtin_amdgcn_wmma_f32_16x16x64_##types(Bytes a, Bytes b, short mod_c, Sums c, bool reuse_a,       \
                                                  bool reuse_b) {                                            \
    return model::multiply(model::kWmma64, 0, model::fragment(a, format_a), model::fragment(b, format_b), c, \
                           mod_c, reuse_a, reuse_b);                                                         \
  }
FPCONFORM_UNSCALED_BUILTINS(fp8_fp8, 0, 0)
FPCONFORM_UNSCALED_BUILTINS(fp8_bf8, 0, 1)
FPCONFORM_UNSCALED_BUILTINS(bf8_fp8, 1, 0)
FPCONFORM_UNSCALED_BUILTINS(bf8_bf8, 1, 1)

template <class Bytes, class Sums>
Sums __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(Bytes a, Bytes b, Sums c, int format_a, int format_b,
                                                      int byte_a, int scale_a, int byte_b, int scale_b) {
  return model::multiply(model::kMfma128, 32,
                         model::with_mfma_scale(model::fragment(a, format_a), byte_a, scale_a),
                         model::with_mfma_scale(model::fragment(b, format_b), byte_b, scale_b), c);
}

#define FPCONFORM_SCALED_WMMA_BUILTIN(name, Scales, block)                                             \
  template <class Bytes, class Sums>                                                                   \
  Sums name(int format_a, Bytes a, int format_b, Bytes b, short mod_c, Sums c, int half_a,             \
            int scale_format_a, Scales scales_a, int half_b, int scale_format_b, Scales scales_b,      \
            bool reuse_a, bool reuse_b) {                                                              \
    return model::multiply(model::kWmma128, block,                                                     \
                           model::with_wmma_scales(model::fragment(a, format_a), half_a, scales_a),    \
                           model::with_wmma_scales(model::fragment(b, format_b), half_b, scales_b), c, \
                           mod_c, scale_format_a, scale_format_b, reuse_a, reuse_b);                   \
  }
FPCONFORM_SCALED_WMMA_BUILTIN(__builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4, int, 32)
FPCONFORM_SCALED_WMMA_BUILTIN(__builtin_amdgcn_wmma_scale16_f32_16x16x128_f8f6f4, long, 16)

}  // namespace fpconform::gpu::FPCONFORM_ISA
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
