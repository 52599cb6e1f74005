#include "references/numerics/lanes.h"

#include <algorithm>
#include <array>
#include <cstring>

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
// Returns 2^floor(log2 |value|), and 0 for a subnormal.
HWY_INLINE Floats binade_of(Floats value) {
  return from_bits(hn::And(bits_of(value), integer(kExponentField)));
}
// Returns 2^bits / power, for a power of two.
HWY_INLINE Floats per_last_place(Floats power, int bits) {
  return from_bits(
      hn::Add(hn::Sub(integer(int64_t{254} << 23), bits_of(power)), integer(int64_t{bits} << 23)));
}

int bytes_of_vectors() { return 4 * kLanes; }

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

void look_up_all(const float* table, const uint8_t* codes, int64_t count, float* values) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  constexpr auto kSize = static_cast<int64_t>(kTableSize);
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    const Integers code =
        hn::And(hn::PromoteTo(kIntegers, hn::LoadU(bytes, codes + done)), integer(kSize - 1));
    const auto lane = hn::IndicesFromVec(kFloats, hn::And(code, integer(kLanes - 1)));
    Floats entry = hn::TableLookupLanes(hn::LoadU(kFloats, table), lane);
    for (int64_t first = kLanes; first < kSize; first += kLanes) {
      entry = hn::IfThenElse(hn::RebindMask(kFloats, hn::Gt(code, integer(first - 1))),
                             hn::TableLookupLanes(hn::LoadU(kFloats, table + first), lane), entry);
    }
    hn::StoreU(entry, kFloats, values + done);
  }
  for (; done < count; ++done) values[done] = table[codes[done] % kTableSize];
}

#if HWY_TARGET == HWY_SCALAR
int64_t decode_halves(const HalfLike& /*format*/, const std::byte* /*codes*/, int64_t /*count*/,
                      float* /*values*/) {
  return 0;
}
#else
// One vector of codes makes two of values.
int64_t decode_halves(const HalfLike& format, const std::byte* codes, int64_t count, float* values) {
  const hn::Repartition<int16_t, FloatTag> shorts;
  const hn::Rebind<int16_t, FloatTag> half_of_shorts;
  const auto constant = [&](int32_t value) HWY_ATTR { return hn::Set(shorts, static_cast<int16_t>(value)); };
  const auto sign = constant(format.sign_mask);
  const auto lone_nan = constant(format.lone_nan);
  const auto max_code = constant(format.max_code);
  const auto to_fraction = constant(1 << format.shift);
  const Floats factor = hn::Set(kFloats, format.factor);
  const auto store = [&](auto halves, float* to) HWY_ATTR {
    const Floats value = hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), halves));
    hn::StoreU(hn::Mul(value, factor), kFloats, to);
  };
  const bool is_short = format.bytes == 1;
  int64_t done = 0;
  for (; done + (2 * kLanes) <= count; done += 2 * kLanes) {
    const auto code = is_short
                          ? hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<uint8_t, decltype(shorts)>(),
                                                            reinterpret_cast<const uint8_t*>(codes) + done))
                          : hn::LoadU(shorts, reinterpret_cast<const int16_t*>(codes) + done);
    const auto magnitude = hn::AndNot(sign, code);
    if (!hn::AllFalse(shorts, hn::Or(hn::Gt(magnitude, max_code), hn::Eq(code, lone_nan)))) break;
    const auto halves = hn::Or(hn::Mul(magnitude, to_fraction),
                               hn::IfThenZeroElse(hn::Eq(magnitude, code), constant(INT16_MIN)));
    store(hn::LowerHalf(half_of_shorts, halves), values + done);
    store(hn::UpperHalf(half_of_shorts, halves), values + done + kLanes);
  }
  return done;
}
#endif

void transpose_words(const std::byte* from, int64_t rows, int64_t columns, std::byte* to, int64_t stride) {
  constexpr int64_t kWord = 4;
  const auto source = [=](int64_t row, int64_t column) {
    return from + (((row * columns) + column) * kWord);
  };
  const auto target = [=](int64_t row, int64_t column) { return to + (((column * stride) + row) * kWord); };
  const auto load = [&](int64_t row, int64_t column) HWY_ATTR {
    return hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(source(row, column)));
  };
  for (int64_t left = 0; left < columns; left += kLanes) {
    const int64_t width = std::min(kLanes, columns - left);
    int64_t row = 0;
    for (; width == kLanes && row + 4 <= rows; row += 4) {
      std::array<int32_t, 4 * kLanes> fours;
      hn::StoreInterleaved4(load(row, left), load(row + 1, left), load(row + 2, left), load(row + 3, left),
                            kIntegers, fours.data());
      for (int64_t lane = 0; lane < kLanes; ++lane)
        std::memcpy(target(row, left + lane), &fours[4 * lane], 4 * kWord);
    }
    for (; row < rows; ++row) {
      for (int64_t column = left; column < left + width; ++column)
        std::memcpy(target(row, column), source(row, column), kWord);
    }
  }
}

// Each addition waits for the one before, so many sums go side by side.
template <bool kSharesB>
void add_side_by_side(const RoundedChains chains, double* sums) {
  using Tag = hn::CappedTag<double, kChainColumns / 2>;
  const Tag tag;
  constexpr auto kWide = static_cast<int64_t>(hn::MaxLanes(Tag()));
  for (int64_t left = 0; left < kChainColumns; left += 2 * kWide) {
    const auto place = [&](int64_t i) { return sums + (i / 2 * kChainColumns) + left + (i % 2 * kWide); };
    std::array<hn::Vec<Tag>, 2 * kRoundedRows> held;
#pragma GCC unroll 8
    for (int64_t i = 0; i < 2 * kRoundedRows; ++i) held[i] = hn::LoadU(tag, place(i));
    for (const int64_t k : chains.positions) {
      const int64_t at = (k * chains.stride) + left;
#pragma GCC unroll 8
      for (int64_t i = 0; i < 2 * kRoundedRows; ++i) {
        const auto of_b = hn::PromoteTo(
            tag, hn::LoadU(hn::Rebind<float, Tag>(), chains.b[kSharesB ? 0 : i / 2] + at + (i % 2 * kWide)));
        const auto sum = hn::Add(held[i], hn::Mul(hn::Set(tag, chains.a[i / 2][k] * chains.dither), of_b));
        // Veltkamp's splitting rounds the sum to nearest.
        const auto wide = hn::Mul(sum, hn::Set(tag, chains.splitter));
        held[i] = hn::Sub(wide, hn::Sub(wide, sum));
      }
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < 2 * kRoundedRows; ++i) hn::StoreU(held[i], tag, place(i));
  }
}

void add_rounded(const RoundedChains& chains, double* sums) {
  chains.b.front() == chains.b.back() ? add_side_by_side<true>(chains, sums)
                                      : add_side_by_side<false>(chains, sums);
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

// Takes the steps of fused_step for a unit that drops and truncates. Products of FP8 values are exact in
// f32, and so is a block's sum of aligned terms.
void run_chain(const NarrowChain& chain, float* sums) {
  for (int64_t lane = 0; lane < kChainColumns; lane += kLanes) {
    const auto product = [&](const float* a, const float* b, int64_t k) HWY_ATTR {
      return hn::Mul(hn::Set(kFloats, a[k]), hn::LoadU(kFloats, b + (k * kChainColumns) + lane));
    };
    Floats sum = hn::LoadU(kFloats, sums + lane);
    for (int64_t first = 0; first < chain.count; first += chain.terms) {
      const int64_t end = std::min(first + chain.terms, chain.count);
      // The start lies below every product, so that a block of zeros needs no case of its own.
      Integers top = bits_of(power_of_two(-100));
      for (int64_t k = first; k < end; ++k)
        top = hn::Max(top, bits_of(product(chain.a_powers, chain.b_powers, k)));
      const Floats largest = hn::Max(from_bits(top), binade_of(sum));
      const Floats per_place = per_last_place(largest, chain.bits);
      // Converting to an integer truncates, as the unit's alignment does.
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

HWY_EXPORT(bytes_of_vectors);
HWY_EXPORT(find_extremes);
HWY_EXPORT(round_all_to_narrow);
HWY_EXPORT(look_up_all);
HWY_EXPORT(decode_halves);
HWY_EXPORT(transpose_words);
HWY_EXPORT(add_rounded);
HWY_EXPORT(run_chain);

int vector_bytes() { return HWY_DYNAMIC_DISPATCH(bytes_of_vectors)(); }
std::pair<uint32_t, uint32_t> extremes(std::span<const std::byte> words) {
  return HWY_DYNAMIC_DISPATCH(find_extremes)(words);
}
void round_to_narrow(const NarrowFormat& format, const std::byte* values, std::byte* codes, int64_t count) {
  HWY_DYNAMIC_DISPATCH(round_all_to_narrow)(format, reinterpret_cast<const float*>(values),
                                            reinterpret_cast<uint8_t*>(codes), count);
}
void look_up(const float* table, const std::byte* codes, int64_t count, float* values) {
  HWY_DYNAMIC_DISPATCH(look_up_all)(table, reinterpret_cast<const uint8_t*>(codes), count, values);
}
int64_t decode_finite(const HalfLike& format, const std::byte* codes, int64_t count, float* values) {
  return HWY_DYNAMIC_DISPATCH(decode_halves)(format, codes, count, values);
}
void transpose(const void* from, int64_t rows, int64_t columns, void* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(transpose_words)(static_cast<const std::byte*>(from), rows, columns,
                                        static_cast<std::byte*>(to), stride);
}
void run_rounded_chains(const RoundedChains& chains, double* sums) {
  HWY_DYNAMIC_DISPATCH(add_rounded)(chains, sums);
}
void run_narrow_chain(const NarrowChain& chain, float* sums) { HWY_DYNAMIC_DISPATCH(run_chain)(chain, sums); }

}  // namespace fpconform::lanes
#endif
