#pragma once

// NVIDIA's mma.sync, and its kernels.

#include "backends/gpu/kernels/matmul.h"
#include "backends/gpu/kernels/packing.h"

namespace fpconform::gpu::FPCONFORM_ISA {

// Four neighbouring lanes share two rows of A, eight apart, and one row of B.
struct Layout {
  static constexpr int kRows = 16;
  static constexpr int kColumns = 8;
  static constexpr int kDepth = 32;
  static constexpr int kWordsA = 4;
  static constexpr int kWordsB = 2;
  static constexpr int kSums = 4;
  using WordsA = Array<Word, kWordsA>;
  using WordsB = Array<Word, kWordsB>;

  static FPCONFORM_DEVICE Place word_of_a(int lane, int word, Type /*type*/) {
    return {(lane / 4) + (word % 2 * 8), (lane % 4 * 4) + (word / 2 * 16)};
  }
  static FPCONFORM_DEVICE Place word_of_b(int lane, int word, Type /*type*/) {
    return {lane / 4, (lane % 4 * 4) + (word * 16)};
  }
  static FPCONFORM_DEVICE Place sum_at(int lane, int sum) {
    return {(lane / 4) + (sum / 2 * 8), (lane % 4 * 2) + (sum % 2)};
  }
};

template <Type kA, Type kB>
struct Mma : Layout {
  static constexpr int kScaleBlock = 0;

  static FPCONFORM_DEVICE Values multiply(const WordsA& a, const WordsB& b, const Values& c) {
    return ptx::mma_m16n8k32<kA, kB>(a, b, c);
  }
};
FPCONFORM_MATMUL_KERNELS(mma_m16n8k32, Mma)

#if __CUDA_ARCH__ >= 1200

// In each four lanes, the first two supply the scales of their rows of A, and the first that of B.
struct ScaledLayout : Layout {
  static FPCONFORM_DEVICE Place scale_of_a(int lane) { return {(lane / 4) + (lane % 2 * 8), 0}; }
  static FPCONFORM_DEVICE Place scale_of_b(int lane) { return {lane / 4, 0}; }
};

struct ScaledMma : ScaledLayout {
  static constexpr int kScaleBlock = 32;
  static constexpr int kScaleBytes = 1;

  // Each code has a byte, of which FP4 takes bits 2 to 5.
  template <int kWords>
  static FPCONFORM_DEVICE ScaledOperand<kWords> in_registers(ScaledOperand<kWords> operand) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) operand.words[i] <<= operand.type == Type::e2m1 ? 2 : 0;
    return operand;
  }

  template <Type kA, Type kB>
  static FPCONFORM_DEVICE Values issue(const ScaledOperand<4>& a, const ScaledOperand<2>& b,
                                       const Values& c) {
    return ptx::mma_block_scale_m16n8k32<kA, kB>(a.words, b.words, c, static_cast<Word>(a.scales),
                                                 static_cast<Word>(b.scales));
  }
  static FPCONFORM_DEVICE Values multiply(const ScaledOperand<4>& a, const ScaledOperand<2>& b,
                                          const Values& c) {
    return issue_by_types<ScaledMma>(in_registers(a), in_registers(b), c);
  }
};
FPCONFORM_SCALED_MATMUL_KERNEL(mma_block_scale_m16n8k32, ScaledMma)

// Here each register holds eight FP4 codes, so two of the tile's words fill one.
template <Type kScales>
struct Fp4Mma : ScaledLayout {
  static constexpr int kDepth = 64;
  static constexpr int kWordsA = 8;
  static constexpr int kWordsB = 4;
  static constexpr int kScaleBlock = kScales == Type::e8m0 ? 32 : 16;
  static constexpr int kScaleBytes = kDepth / kScaleBlock;

  static FPCONFORM_DEVICE Place half_of(Place whole, int word) {
    return {whole.row, (2 * whole.column) + (word % 2 * 4)};
  }
  static FPCONFORM_DEVICE Place word_of_a(int lane, int word, Type type) {
    return half_of(Layout::word_of_a(lane, word / 2, type), word);
  }
  static FPCONFORM_DEVICE Place word_of_b(int lane, int word, Type type) {
    return half_of(Layout::word_of_b(lane, word / 2, type), word);
  }

  static FPCONFORM_DEVICE Values multiply(const ScaledOperand<8>& a, const ScaledOperand<4>& b,
                                          const Values& c) {
    const Array<Word, 8> left = packed<4>(a.words);
    const Array<Word, 4> right = packed<4>(b.words);
    return ptx::mma_block_scale_m16n8k64<kScales>({{left[0], left[1], left[2], left[3]}},
                                                  {{right[0], right[1]}}, c, static_cast<Word>(a.scales),
                                                  static_cast<Word>(b.scales));
  }
};
FPCONFORM_SCALED_MATMUL_KERNEL(mma_mxf4_m16n8k64, Fp4Mma<Type::e8m0>)
FPCONFORM_SCALED_MATMUL_KERNEL(mma_nvf4_m16n8k64, Fp4Mma<Type::ue4m3>)

#endif

}  // namespace fpconform::gpu::FPCONFORM_ISA
