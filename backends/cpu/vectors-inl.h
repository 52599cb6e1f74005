// Vector types and loops for the kernels. Highway's guard lets it be included once for each instruction set.
#if defined(FPCONFORM_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FPCONFORM_CPU_VECTORS_INL_H
#undef FPCONFORM_CPU_VECTORS_INL_H
#else
#define FPCONFORM_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace fpconform::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr int64_t kMostLanes = 16;
using FloatTag = hn::CappedTag<float, kMostLanes>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr WordTag kWords;
inline constexpr hn::RebindToSigned<FloatTag> kIntegers;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(kFloats)); }

// Calls step(from, to) on whole vectors. The tail goes through buffers, so nothing past either end is
// touched.
template <class From, class To, class Step>
HWY_INLINE void map_vectors(const From* from, To* to, int64_t count, Step step) {
  int64_t done = 0;
  for (; done + lanes() <= count; done += lanes()) step(from + done, to + done);
  if (done >= count) return;
  std::array<From, kMostLanes> tail_in{};
  std::array<To, kMostLanes> tail_out{};
  std::copy(from + done, from + count, tail_in.begin());
  step(tail_in.data(), tail_out.data());
  std::copy_n(tail_out.begin(), count - done, to + done);
}

}  // namespace fpconform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
