#include "references/numerics/panels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "references/numerics/lanes.h"
#include "references/numerics/vectors.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "references/numerics/panels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fpconform::panels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kWidth>;
using Floats = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kTag));
// The tile fills the registers: 32 with vectors of 16 lanes, and else 16.
constexpr int64_t kVectors = kLanes == 16 ? 4 : 2;
// So much of B stays in the second-level cache while the rows of A pass it.
constexpr int64_t kBlockColumns = 192;

using IntegerTag = hn::RebindToSigned<Tag>;
using Integers = hn::Vec<IntegerTag>;
constexpr IntegerTag kIntegers;

enum class Step : uint8_t { f32, pair, pair_by_vnni };

template <Step kStep>
HWY_INLINE auto zero_sum() {
  if constexpr (kStep == Step::f32) {
    return hn::Zero(kTag);
  } else {
    return hn::Zero(kIntegers);
  }
}

HWY_INLINE Floats as_floats(Floats sum) { return sum; }
HWY_INLINE Floats as_floats(Integers sum) { return hn::ConvertTo(kTag, sum); }

template <Step kStep>
HWY_INLINE Floats add_step(Integers a, Integers b, Floats sum) {
  return hn::MulAdd(hn::BitCast(kTag, a), hn::BitCast(kTag, b), sum);
}

template <Step kStep>
HWY_INLINE Integers add_step(Integers a, Integers b, Integers sum) {
#if defined(FPCONFORM_X86_VECTORS) && HWY_TARGET == HWY_AVX3
  // Highway has this instruction only on a target that would be one more compilation of every kernel.
  if constexpr (kStep == Step::pair_by_vnni) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
#if HWY_TARGET == HWY_SCALAR
  const auto low = [](Integers pair) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  return hn::Add(sum,
                 hn::Add(hn::Mul(low(a), low(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#else
  const hn::Repartition<int16_t, IntegerTag> halves;
  Integers rest = hn::Zero(kIntegers);
  const Integers first = hn::ReorderWidenMulAccumulate(kIntegers, hn::BitCast(halves, a),
                                                       hn::BitCast(halves, b), hn::Zero(kIntegers), rest);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(first, rest));
#if defined(FPCONFORM_X86_VECTORS) && HWY_TARGET <= HWY_SSE2
  // Without this, GCC puts all of a step's products before its additions, and the tile spills to memory.
  __asm__ volatile("" : "+v"(sum.raw));
#endif
  return sum;
#endif
}

template <Step kStep>
HWY_INLINE void add_block(const Product& product, int64_t top, int64_t left, int64_t block, float* joined) {
  const int64_t steps = product.steps();
  const int64_t first = block * product.block_steps;
  const int32_t* const a = product.a + (top * steps) + first;
  const int32_t* const b = product.b + (((left / kWidth * steps) + first) * kWidth) + (left % kWidth);
  const int64_t vector_stride = kLanes == kWidth ? steps * kWidth : kLanes;
  std::array<decltype(zero_sum<kStep>()), kRows * kVectors> tile;
#pragma GCC unroll 24
  for (int64_t i = 0; i < kRows * kVectors; ++i) tile[i] = zero_sum<kStep>();
  for (int64_t step = 0; step < product.block_steps; ++step) {
    std::array<Integers, kVectors> of_b;
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v)
      of_b[v] = hn::LoadU(kIntegers, b + (v * vector_stride) + (step * kWidth));
#pragma GCC unroll 6
    for (int64_t row = 0; row < kRows; ++row) {
      const Integers of_a = hn::Set(kIntegers, a[(row * steps) + step]);
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v)
        tile[(row * kVectors) + v] = add_step<kStep>(of_a, of_b[v], tile[(row * kVectors) + v]);
    }
  }
  const float* const a_factors = product.a_factors + (block * product.rows) + top;
  const float* const b_factors = product.b_factors + (block * product.columns) + left;
#pragma GCC unroll 24
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    const int64_t column = i % kVectors * kLanes;
    float* const to = joined + (i * kLanes);
    const Floats factor =
        hn::Mul(hn::Set(kTag, a_factors[i / kVectors]), hn::LoadU(kTag, b_factors + column));
    hn::StoreU(hn::MulAdd(as_floats(tile[i]), factor, hn::LoadU(kTag, to)), kTag, to);
  }
}

// The blocks of one tile are joined apart, and then added to the sums.
template <int64_t kHeight, int64_t kWide, class AddBlock>
HWY_INLINE void join_blocks(const Product& product, int64_t top, int64_t left, AddBlock add) {
  alignas(64) std::array<float, kHeight * kWide * kLanes> joined;
  const auto place = [sums = product.sums + (top * product.columns) + left, stride = product.columns](
                         int64_t row, int64_t vector) { return sums + (row * stride) + (vector * kLanes); };
  for (int64_t row = 0; row < kHeight; ++row) {
    for (int64_t vector = 0; vector < kWide; ++vector) {
      hn::Store(hn::Zero(kTag), kTag, &joined[((row * kWide) + vector) * kLanes]);
      hwy::Prefetch(place(row, vector));
    }
  }
  for (int64_t block = 0; block < product.blocks; ++block) add(block, joined.data());
  for (int64_t row = 0; row < kHeight; ++row) {
    for (int64_t vector = 0; vector < kWide; ++vector) {
      const Floats of_blocks = hn::Load(kTag, &joined[((row * kWide) + vector) * kLanes]);
      hn::StoreU(hn::Add(hn::LoadU(kTag, place(row, vector)), of_blocks), kTag, place(row, vector));
    }
  }
}

template <Step kStep>
void add_tiles(const Product product) {
  for (int64_t first = 0; first < product.columns; first += kBlockColumns) {
    const int64_t end = std::min(first + kBlockColumns, product.columns);
    for (int64_t top = 0; top < product.rows; top += kRows) {
      for (int64_t left = first; left < end; left += kVectors * kLanes) {
        join_blocks<kRows, kVectors>(product, top, left, [&](int64_t block, float* joined) HWY_ATTR {
          add_block<kStep>(product, top, left, block, joined);
        });
      }
    }
  }
}

#if defined(FPCONFORM_X86_VECTORS) && HWY_TARGET == HWY_AVX3
// Four registers hold 32 x 32 sums, two hold rows of A, and two hold panels of B.
HWY_INLINE void multiply_on_amx(const int32_t* a, const int32_t* b, int64_t steps, int64_t block_steps,
                                float* sums) {
  constexpr int64_t kLineBytes = 64;
  __asm__ volatile("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
  for (int64_t step = 0; step < block_steps; step += kWidth) {
    __asm__ volatile(
        "tileloadd (%0,%4), %%tmm4; tileloadd (%2,%5), %%tmm6; tdpbf16ps %%tmm6, %%tmm4, %%tmm0;"
        "tileloadd (%3,%5), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1;"
        "tileloadd (%1,%4), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3" ::"r"(
            a + step),
        "r"(a + (kWidth * steps) + step), "r"(b + (step * kWidth)), "r"(b + ((steps + step) * kWidth)),
        "r"(4 * steps), "r"(kLineBytes)
        : "memory");
  }
  __asm__ volatile(
      "tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1); tilestored %%tmm2, 2048(%0,%1); tilestored "
      "%%tmm3, 2112(%0,%1)" ::"r"(sums),
      "r"(2 * kLineBytes)
      : "memory");
}

void add_on_amx(const Product product) {
  // This asks for the first palette, with eight registers of 16 rows of 64 bytes.
  alignas(64) std::array<uint8_t, 64> shapes{1};
  for (size_t tile = 0; tile < 8; ++tile) {
    shapes[16 + (2 * tile)] = 64;
    shapes[48 + tile] = kWidth;
  }
  __asm__ volatile("ldtilecfg (%0)" ::"r"(shapes.data()) : "memory");
  const int64_t steps = product.steps();
  alignas(64) std::array<float, kAmxRows * 2 * kWidth> of_block{};
  for (int64_t top = 0; top < product.rows; top += kAmxRows) {
    for (int64_t left = 0; left < product.columns; left += 2 * kWidth) {
      join_blocks<kAmxRows, 2>(product, top, left, [&](int64_t block, float* joined) HWY_ATTR {
        const int64_t first = block * product.block_steps;
        multiply_on_amx(product.a + (top * steps) + first, product.b + (left * steps) + (first * kWidth),
                        steps, product.block_steps, of_block.data());
        const float* const b_factors = product.b_factors + (block * product.columns) + left;
        const std::array of_b{hn::LoadU(kTag, b_factors), hn::LoadU(kTag, b_factors + kWidth)};
        for (int64_t row = 0; row < kAmxRows; ++row) {
          const Floats of_a = hn::Set(kTag, product.a_factors[(block * product.rows) + top + row]);
          for (int64_t half = 0; half < 2; ++half) {
            float* const to = joined + (((2 * row) + half) * kWidth);
            const Floats sum = hn::Load(kTag, &of_block[((2 * row) + half) * kWidth]);
            hn::StoreU(hn::MulAdd(sum, hn::Mul(of_a, of_b[half]), hn::LoadU(kTag, to)), kTag, to);
          }
        }
      });
    }
  }
  __asm__ volatile("tilerelease" ::);
}
#endif

void add_words(const Product& product, Word word) {
#if defined(FPCONFORM_X86_VECTORS) && HWY_TARGET == HWY_AVX3
  if (word == Word::bf16_pair) return add_on_amx(product);
#endif
  if (word == Word::f32) return add_tiles<Step::f32>(product);
  if constexpr (kLanes == kWidth) {
    if (best_vectors() >= Vectors::avx512_vnni) return add_tiles<Step::pair_by_vnni>(product);
  }
  add_tiles<Step::pair>(product);
}

}  // namespace
}  // namespace fpconform::panels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform::panels {

HWY_EXPORT(add_words);

void Words::put(int64_t row, const void* words, int64_t steps) {
  std::memcpy(role_ == Role::a ? &words_[row * steps] : &panel_[row % kWidth * steps], words, 4 * steps);
  if (role_ == Role::a || (row + 1) % kWidth != 0) return;
  lanes::transpose(panel_.data(), kWidth, steps, &words_[(row + 1 - kWidth) * steps], kWidth);
}

void add_product(const Product& product, Word word) { HWY_DYNAMIC_DISPATCH(add_words)(product, word); }

}  // namespace fpconform::panels
#endif
