#include "references/numerics/lanes.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "references/numerics/lanes.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fpconform::lanes::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kMostLanes = 16;
using FloatTag = hn::CappedTag<float, kMostLanes>;
using IntegerTag = hn::RebindToSigned<FloatTag>;
constexpr FloatTag kFloats;
constexpr IntegerTag kIntegers;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloats));
using Floats = hn::Vec<FloatTag>;
using Integers = hn::Vec<IntegerTag>;

constexpr int32_t kExponentField = 0x7F800000;

HWY_INLINE Integers integer(int64_t value) { return hn::Set(kIntegers, static_cast<int32_t>(value)); }
HWY_INLINE Integers bits_of(Floats value) { return hn::BitCast(kIntegers, value); }
HWY_INLINE Floats from_bits(Integers bits) { return hn::BitCast(kFloats, bits); }
HWY_INLINE Floats power_of_two(int exponent) { return from_bits(integer(int64_t{exponent + 127} << 23)); }
// 2^floor(log2 |value|), and 0 for a subnormal.
HWY_INLINE Floats binade_of(Floats value) {
  return from_bits(hn::And(bits_of(value), integer(kExponentField)));
}
// 2^bits / power.
HWY_INLINE Floats per_last_place(Floats power, int bits) {
  return from_bits(
      hn::Add(hn::Sub(integer(int64_t{254} << 23), bits_of(power)), integer(int64_t{bits} << 23)));
}

std::pair<uint32_t, uint32_t> find_extremes(std::span<const std::byte> bytes) {
  const hn::RebindToUnsigned<FloatTag> tag;
  const auto* const words = reinterpret_cast<const uint32_t*>(bytes.data());
  const int64_t count = std::ssize(bytes) / 4;
  auto least = hn::Set(tag, words[0]);
  auto most = least;
  const auto take = [&](hn::Vec<decltype(tag)> next) HWY_ATTR {
    least = hn::Min(least, next);
    most = hn::Max(most, next);
  };
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) take(hn::LoadU(tag, words + done));
  for (; done < count; ++done) take(hn::Set(tag, words[done]));
  return {hn::GetLane(hn::MinOfLanes(tag, least)), hn::GetLane(hn::MaxOfLanes(tag, most))};
}

HWY_INLINE Integers narrow_codes(const NarrowFormat& format, Floats value) {
  // 1. Adding 2^23 last places rounds to a whole number of them, which then stands in the low bits.
  const Integers magnitude = hn::And(bits_of(value), integer(INT32_MAX));
  const Integers least_normal = bits_of(power_of_two(format.min_exponent));
  const Integers binade = hn::Max(bits_of(binade_of(value)), least_normal);
  const Integers rounding_addend = hn::Add(binade, integer(int64_t{23 - format.fraction_bits} << 23));
  const Integers places =
      hn::Sub(bits_of(hn::Add(from_bits(magnitude), from_bits(rounding_addend))), rounding_addend);

  // 2. Each binade above the first adds 2^fraction_bits codes.
  const Integers code =
      hn::Add(places, hn::ShiftRightSame(hn::Sub(binade, least_normal), 23 - format.fraction_bits));

  // 3. The sign, and what the format says of zero.
  const Integers sign = hn::BroadcastSignBit(bits_of(value));
  const Integers sign_of_zero = integer(format.negative_zero);
  const Integers number = hn::Or(
      code, hn::And(sign, hn::Or(sign_of_zero,
                                 hn::IfThenZeroElse(hn::Eq(code, integer(0)), integer(format.sign_mask)))));

  // 4. Overflow and NaN are rare. From 2^64 on, the addend may be no number.
  const auto beyond =
      hn::Or(hn::Gt(code, integer(format.max_code)), hn::Gt(magnitude, bits_of(power_of_two(64))));
  if (HWY_LIKELY(hn::AllFalse(kIntegers, beyond))) return number;
  const Integers overflowed = hn::IfThenElse(hn::Lt(sign, integer(0)), integer(format.overflow.second),
                                             integer(format.overflow.first));
  return hn::IfThenElse(hn::Gt(magnitude, integer(kExponentField)), integer(format.nan),
                        hn::IfThenElse(beyond, overflowed, number));
}

void round_all_to_narrow(const NarrowFormat format, const float* values, uint8_t* codes, int64_t count) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const auto step = [&](const float* from, uint8_t* to) HWY_ATTR {
    hn::StoreU(hn::DemoteTo(bytes, narrow_codes(format, hn::LoadU(kFloats, from))), bytes, to);
  };
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) step(values + done, codes + done);
  for (; done < count; ++done) {
    const std::array<float, kLanes> last{values[done]};
    std::array<uint8_t, kLanes> code{};
    step(last.data(), code.data());
    codes[done] = code[0];
  }
}

// Each lane holds two neighbours along K.
HWY_INLINE Integers add_pairs(Integers a, Integers b, Integers sum) {
#if HWY_TARGET == HWY_SCALAR
  const auto low = [](Integers pair) { return hn::And(pair, integer(0xFFFF)); };
  return hn::Add(sum,
                 hn::Add(hn::Mul(low(a), low(b)), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b))));
#else
  const hn::Repartition<int16_t, IntegerTag> halves;
  Integers rest = hn::Zero(kIntegers);
  const Integers first = hn::ReorderWidenMulAccumulate(kIntegers, hn::BitCast(halves, a),
                                                       hn::BitCast(halves, b), hn::Zero(kIntegers), rest);
  return hn::Add(sum, hn::RearrangeToOddPlusEven(first, rest));
#endif
}

HWY_INLINE int32_t pair_at(const int16_t* weights) {
  int32_t pair = 0;
  std::memcpy(&pair, weights, sizeof pair);
  return pair;
}

// kWeightRows rows by two vectors, for one stretch.
HWY_INLINE void add_weight_tile(const int16_t* a, int64_t depth, const int32_t* panel, float* sums,
                                int64_t columns) {
  std::array<Integers, 2 * kWeightRows> totals;
  totals.fill(hn::Zero(kIntegers));
  for (int64_t k = 0; k < kWeightStretch; k += 2, panel += 2 * kLanes) {
    const Integers left = hn::LoadU(kIntegers, panel);
    const Integers right = hn::LoadU(kIntegers, panel + kLanes);
    for (int64_t row = 0; row < kWeightRows; ++row) {
      const Integers pair = integer(pair_at(a + (row * depth) + k));
      totals[2 * row] = add_pairs(pair, left, totals[2 * row]);
      totals[(2 * row) + 1] = add_pairs(pair, right, totals[(2 * row) + 1]);
    }
  }
  for (int64_t i = 0; i < 2 * kWeightRows; ++i) {
    float* const to = sums + (i / 2 * columns) + (i % 2 * kLanes);
    hn::StoreU(hn::Add(hn::LoadU(kFloats, to), hn::ConvertTo(kFloats, totals[i])), kFloats, to);
  }
}

void multiply_weights(const WeightProduct& product) {
  const auto [a, b, sums, rows, columns, depth] = product;
  // This much of B stays in the second-level cache while the rows of A pass it.
  constexpr int64_t kBlockColumns = 256;
  std::vector<int32_t> panels(static_cast<size_t>(kBlockColumns * depth / 2));
  for (int64_t first = 0; first < columns; first += kBlockColumns) {
    const int64_t width = std::min(kBlockColumns, columns - first);
    for (int64_t j = 0; j < width; ++j) {
      int32_t* const lane = &panels[(j / (2 * kLanes) * kLanes * depth) + (j % (2 * kLanes))];
      for (int64_t k = 0; k < depth; k += 2) lane[k * kLanes] = pair_at(b + ((first + j) * depth) + k);
    }
    for (int64_t i = 0; i < rows; i += kWeightRows) {
      for (int64_t j = 0; j < width; j += 2 * kLanes) {
        for (int64_t k = 0; k < depth; k += kWeightStretch)
          add_weight_tile(a + (i * depth) + k, depth, &panels[(j * depth / 2) + (k * kLanes)],
                          sums + (i * columns) + first + j, columns);
      }
    }
  }
}

// Products of FP8 values are exact in f32, and so is a block's sum of aligned terms.
void run_chain(const NarrowChain& chain, float* sums) {
  for (int64_t lane = 0; lane < kChainColumns; lane += kLanes) {
    const auto product = [&](const float* a, const float* b, int64_t k) HWY_ATTR {
      return hn::Mul(hn::Set(kFloats, a[k]), hn::LoadU(kFloats, b + (k * kChainColumns) + lane));
    };
    Floats sum = hn::LoadU(kFloats, sums + lane);
    for (int64_t first = 0; first < chain.count; first += chain.terms) {
      const int64_t end = std::min(first + chain.terms, chain.count);
      // Below every product, so that a block of zeros needs no case of its own.
      Integers top = bits_of(power_of_two(-100));
      for (int64_t k = first; k < end; ++k)
        top = hn::Max(top, bits_of(product(chain.a_powers, chain.b_powers, k)));
      const Floats largest = hn::Max(from_bits(top), binade_of(sum));
      const Floats per_place = per_last_place(largest, chain.bits);
      Integers places = hn::ConvertTo(kIntegers, hn::Mul(sum, per_place));
      for (int64_t k = first; k < end; ++k)
        places = hn::Add(places, hn::ConvertTo(kIntegers, hn::Mul(product(chain.a, chain.b, k), per_place)));
      const Integers cut =
          hn::And(bits_of(hn::ConvertTo(kFloats, places)), integer(-(int64_t{1} << (23 - chain.bits))));
      sum = hn::Mul(from_bits(cut), hn::Mul(largest, power_of_two(-chain.bits)));
    }
    hn::StoreU(sum, kFloats, sums + lane);
  }
}

}  // namespace
}  // namespace fpconform::lanes::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform::lanes {

HWY_EXPORT(find_extremes);
HWY_EXPORT(round_all_to_narrow);
HWY_EXPORT(multiply_weights);
HWY_EXPORT(run_chain);

std::pair<uint32_t, uint32_t> extremes(std::span<const std::byte> words) {
  return HWY_DYNAMIC_DISPATCH(find_extremes)(words);
}
void round_to_narrow(const NarrowFormat& format, const std::byte* values, std::byte* codes, int64_t count) {
  HWY_DYNAMIC_DISPATCH(round_all_to_narrow)(format, reinterpret_cast<const float*>(values),
                                            reinterpret_cast<uint8_t*>(codes), count);
}
void add_weight_product(const WeightProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_weights)(product); }
void run_narrow_chain(const NarrowChain& chain, float* sums) { HWY_DYNAMIC_DISPATCH(run_chain)(chain, sums); }

}  // namespace fpconform::lanes
#endif
