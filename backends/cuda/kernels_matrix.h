#pragma once

// NVIDIA's mma.sync, and its kernels.

#include "backends/gpu/kernels/matmul.h"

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

  static FPCONFORM_DEVICE Place word_of_a(int lane, int word) {
    return {(lane / 4) + (word % 2 * 8), (lane % 4 * 4) + (word / 2 * 16)};
  }
  static FPCONFORM_DEVICE Place word_of_b(int lane, int word) {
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

// Of each four lanes, the first two supply the scales of their rows of A, and the first that of B.
template <Type kA, Type kB>
struct ScaledMma : Layout {
  static constexpr int kScaleBlock = 32;
  static constexpr int kScaleBytes = 1;
  static FPCONFORM_DEVICE Place scale_of_a(int lane) { return {(lane / 4) + (lane % 2 * 8), 0}; }
  static FPCONFORM_DEVICE Place scale_of_b(int lane) { return {lane / 4, 0}; }

  static FPCONFORM_DEVICE Values multiply(const WordsA& a, const WordsB& b, const Values& c,
                                          PackedScales scale_a, PackedScales scale_b) {
    return ptx::mma_block_scale_m16n8k32<kA, kB>(a, b, c, static_cast<Word>(scale_a),
                                                 static_cast<Word>(scale_b));
  }
};
FPCONFORM_MATMUL_KERNELS(mma_block_scale_m16n8k32, ScaledMma)

#endif

}  // namespace fpconform::gpu::FPCONFORM_ISA
