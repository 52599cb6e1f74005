#include "backends/cpu/gemm.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fpconform::cpu::HWY_NAMESPACE {
namespace {

// Six rows by two vectors: twelve sums, two vectors of B and one of A fit in sixteen registers.
HWY_INLINE void multiply_tile(const float* a, int64_t a_stride, const float* b, int64_t depth, float* sums,
                              int64_t sums_stride) {
  std::array<Floats, kTileRows> left;
  std::array<Floats, kTileRows> right;
  for (int64_t row = 0; row < kTileRows; ++row) {
    left[row] = hn::LoadU(kFloats, sums + (row * sums_stride));
    right[row] = hn::LoadU(kFloats, sums + (row * sums_stride) + lanes());
  }
  for (int64_t k = 0; k < depth; ++k, b += 2 * lanes()) {
    const Floats b_left = hn::LoadU(kFloats, b);
    const Floats b_right = hn::LoadU(kFloats, b + lanes());
    for (int64_t row = 0; row < kTileRows; ++row) {
      const Floats element = hn::Set(kFloats, a[(row * a_stride) + k]);
      left[row] = hn::MulAdd(element, b_left, left[row]);
      right[row] = hn::MulAdd(element, b_right, right[row]);
    }
  }
  for (int64_t row = 0; row < kTileRows; ++row) {
    hn::StoreU(left[row], kFloats, sums + (row * sums_stride));
    hn::StoreU(right[row], kFloats, sums + (row * sums_stride) + lanes());
  }
}

int64_t tile_width() { return 2 * lanes(); }

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

void multiply_tiles(const GemmStrip& strip) {
  for (int64_t column = 0; column < strip.columns; column += tile_width())
    multiply_tile(strip.a, strip.depth, strip.b + (column * strip.depth), strip.depth, strip.sums + column,
                  strip.columns);
}

}  // namespace
}  // namespace fpconform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform::cpu {

HWY_EXPORT(tile_width);
HWY_EXPORT(target_name);
HWY_EXPORT(multiply_tiles);

int64_t tile_columns() { return HWY_DYNAMIC_DISPATCH(tile_width)(); }
const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }
void multiply_strip(const GemmStrip& strip) { HWY_DYNAMIC_DISPATCH(multiply_tiles)(strip); }

}  // namespace fpconform::cpu
#endif
