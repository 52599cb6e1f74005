#include "backends/cpu/codec.h"

#include <cfloat>
#include <cmath>
#include <cstring>
#include <span>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/codec.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fpconform::cpu::HWY_NAMESPACE {
namespace {

constexpr uint32_t kSignBit = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr uint32_t kNanBits = 0x7FC00000;

HWY_INLINE Words word(uint32_t value) { return hn::Set(kWords, value); }
// All operands here are below 2^31, and signed comparisons are the cheap ones.
HWY_INLINE hn::Mask<WordTag> above(Words left, Words right) {
  return hn::RebindMask(kWords, hn::Gt(hn::BitCast(kIntegers, left), hn::BitCast(kIntegers, right)));
}

HWY_INLINE Words decode_vector(const Codec& codec, float subnormal_unit, Words code) {
  if (codec.mantissa_bits == 0) {
    // Byte 0 is an f32 subnormal, so shifting it into the exponent field would give zero.
    const Words power = hn::IfThenElse(hn::Eq(code, word(0)), word(0x00400000), hn::ShiftLeft<23>(code));
    return hn::IfThenElse(hn::Eq(code, word(codec.nan)), word(kNanBits), power);
  }
  const Words widened = hn::ShiftLeftSame(code, 23 - codec.mantissa_bits);
  if (codec.bias == 127) return widened;

  const Words magnitude = hn::AndNot(word(codec.sign), code);
  const Words normal = hn::Add(hn::ShiftLeftSame(magnitude, 23 - codec.mantissa_bits),
                               word(static_cast<uint32_t>(127 - codec.bias) << 23));
  const Floats subnormal =
      hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kIntegers, magnitude)), hn::Set(kFloats, subnormal_unit));
  Words bits = hn::IfThenElse(above(word(1U << codec.mantissa_bits), magnitude),
                              hn::BitCast(kWords, subnormal), normal);
  bits = hn::IfThenElse(hn::Or(above(magnitude, word(codec.max)), hn::Eq(code, word(codec.nan))),
                        word(kNanBits), bits);
  bits = hn::IfThenElse(hn::Eq(magnitude, word(codec.infinity)), word(kInfinityBits), bits);
  return hn::Or(bits, hn::IfThenZeroElse(hn::Eq(magnitude, code), word(kSignBit)));
}

// `kUsual`: nearest-even into a format with a mantissa, which needs fewer steps.
template <bool kUsual>
HWY_INLINE Words encode_vector(const Encoder& encoder, Words bits, Words noise) {
  const Codec& codec = encoder.codec;
  const Words magnitude = hn::AndNot(word(kSignBit), bits);
  const auto negative = hn::Eq(hn::And(bits, word(codec.sign == 0 ? 0 : kSignBit)), word(kSignBit));

  // 1. Find a number and a shift such that number >> shift is the code, truncated.
  Words number;
  Words shift = word(static_cast<uint32_t>(23 - codec.mantissa_bits));
  if (!kUsual && codec.mantissa_bits == 0) {
    // Stretch the subnormals from 2^-127 to 2^-126 into a binade of their own.
    const Words stretched = hn::ShiftLeft<1>(hn::Sub(hn::Max(magnitude, word(0x00400000)), word(0x00400000)));
    number = hn::Min(magnitude, stretched);
  } else {
    const Words field = hn::Max(hn::ShiftRight<23>(magnitude), word(1));
    const Words first_normal = word(static_cast<uint32_t>(128 - codec.bias));
    const Words kept = hn::Min(field, first_normal);
    number = hn::Sub(magnitude, hn::ShiftLeft<23>(hn::Sub(kept, word(1))));
    const Words wanted = hn::Add(shift, hn::Sub(first_normal, kept));
    shift = hn::Min(wanted, word(31));
    // Only noise can see what lies this far below the last place.
    if (!kUsual && encoder.round == Round::stochastic)
      number = number >> hn::Min(hn::Sub(wanted, shift), word(31));
  }

  // 2. Add what makes the truncation round. The carry moves into the exponent by itself.
  const Words dropped = hn::Sub(word(1) << shift, word(1));
  const Words below_half = hn::ShiftRight<1>(dropped);
  auto inward = hn::FirstN(kWords, 0);
  Words nudge;
  if (kUsual) {
    nudge = hn::Add(below_half, hn::And(number >> shift, word(1)));
  } else if (encoder.round == Round::stochastic) {
    nudge = noise >> hn::Sub(word(32), shift);
  } else if (encoder.round == Round::nearest_even || encoder.round == Round::nearest_away) {
    nudge = hn::Add(below_half, word(1));
  } else {
    if (encoder.round == Round::toward_zero) inward = hn::Not(inward);
    if (encoder.round == Round::up) inward = negative;
    if (encoder.round == Round::down) inward = hn::Not(negative);
    nudge = hn::IfThenZeroElse(inward, dropped);
  }
  Words code = hn::Add(number, nudge) >> shift;

  // 3. Overflow, infinity and NaN. A format without NaN gives its largest value for one.
  const uint32_t nonfinite = codec.infinity != kNone ? codec.infinity : codec.nan;
  const Words overflowed = word(encoder.saturate || nonfinite == kNone ? codec.max : nonfinite);
  // In every format, that is the largest code or the next.
  code = hn::Min(code, kUsual ? overflowed : hn::IfThenElse(inward, word(codec.max), overflowed));
  if (!kUsual) code = hn::IfThenElse(hn::Eq(magnitude, word(kInfinityBits)), overflowed, code);
  // Where the sign bit alone is NaN, zero has no sign.
  const auto keeps_sign = hn::AndNot(hn::Eq(code, word(codec.nan == codec.sign ? 0 : kNone)), negative);
  code = hn::Or(code, hn::IfThenElseZero(keeps_sign, word(codec.sign)));
  return hn::IfThenElse(above(magnitude, word(kInfinityBits)),
                        word(codec.nan == kNone ? codec.max : codec.nan), code);
}

template <class Narrow>
void decode_all(const Codec codec, const Narrow* codes, float* values, int64_t count) {
  const float unit = std::ldexp(1.0F, 1 - codec.bias - codec.mantissa_bits);
  map_vectors(codes, values, count, [&](const Narrow* from, float* to) HWY_ATTR {
    const Words code = hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<Narrow, WordTag>(), from));
    hn::StoreU(hn::BitCast(kFloats, decode_vector(codec, unit, code)), kFloats, to);
  });
}

template <bool kUsual, class Narrow>
void encode_all(const Encoder encoder, const float* values, Narrow* codes, int64_t count) {
  const hn::Rebind<Narrow, WordTag> narrow;
  map_vectors(values, codes, count, [&](const float* from, Narrow* to) HWY_ATTR {
    const Words code = encode_vector<kUsual>(encoder, hn::BitCast(kWords, hn::LoadU(kFloats, from)), word(0));
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(kIntegers, code)), narrow, to);
  });
}

#if HWY_TARGET != HWY_SCALAR
// Rounds to nearest-even as encode_vector does, in lanes of 16 bits and so twice as many at a time. It takes
// formats of one byte with a sign, at most five mantissa bits, and a bias that is far below that of f32.
// Returns how many values it has encoded.
int64_t encode_in_halves(const Encoder encoder, const float* values, uint8_t* codes, int64_t count) {
  const hn::Repartition<uint16_t, FloatTag> halves;
  const hn::RebindToSigned<decltype(halves)> signed_halves;
  const hn::Repartition<uint8_t, FloatTag> bytes;
  const auto half = [&](uint32_t value) HWY_ATTR { return hn::Set(halves, static_cast<uint16_t>(value)); };
  const Codec& codec = encoder.codec;
  const int shift = 14 - codec.mantissa_bits;
  const uint32_t first_normal = 128 - codec.bias;
  const uint32_t nonfinite = codec.infinity != kNone ? codec.infinity : codec.nan;
  const auto overflowed = half(encoder.saturate || nonfinite == kNone ? codec.max : nonfinite);
  const auto nan = half(codec.nan == kNone ? codec.max : codec.nan);
  const auto unsigned_zero = half(codec.nan == codec.sign ? 0 : kNone);
  alignas(16) static constexpr std::array<uint8_t, 16> kPowers{0, 1, 2, 4, 8, 16, 32, 64, 128};
  const auto powers = hn::LoadDup128(bytes, kPowers.data());
  const auto encode_two_vectors = [&](const float* from) HWY_ATTR {
    const auto first = hn::BitCast(halves, hn::LoadU(kFloats, from));
    const auto second = hn::BitCast(halves, hn::LoadU(kFloats, from + lanes()));
    // 1. The lower half of a value only breaks ties, so one bit can stand for it.
    const auto bits =
        hn::Or(hn::ConcatOdd(halves, second, first), hn::Min(hn::ConcatEven(halves, second, first), half(1)));
    const auto magnitude = hn::And(bits, half(0x7FFF));
    const auto field = hn::ShiftRight<7>(magnitude);

    // 2. A product moves the significand up: by seven places if it is normal, and by fewer below that. Seven
    // binades down and further, all round to zero.
    const auto index = hn::Min(hn::SaturatedSub(field, half(first_normal - 8)), half(8));
    const auto power = hn::BitCast(halves, hn::TableLookupBytes(powers, hn::BitCast(bytes, index)));
    const auto number = hn::Mul(hn::Or(hn::And(bits, half(0x7F)), half(0x80)), power);
    const auto nudge =
        hn::Add(half((1U << (shift - 1)) - 1), hn::And(hn::ShiftRightSame(number, shift), half(1)));
    auto code = hn::Add(hn::ShiftRightSame(hn::Add(number, nudge), shift),
                        hn::ShiftLeftSame(hn::SaturatedSub(field, half(first_normal)), codec.mantissa_bits));

    // 3. Overflow, the sign and NaN.
    code = hn::Min(code, overflowed);
    const auto negative = hn::BitCast(halves, hn::BroadcastSignBit(hn::BitCast(signed_halves, bits)));
    code = hn::Or(code, hn::IfThenZeroElse(hn::Eq(code, unsigned_zero), hn::And(negative, half(codec.sign))));
    const auto is_nan = hn::Gt(hn::BitCast(signed_halves, magnitude), hn::Set(signed_halves, 0x7F80));
    return hn::BitCast(bytes, hn::IfThenElse(hn::RebindMask(halves, is_nan), nan, code));
  };
  int64_t done = 0;
  for (; done + (4 * lanes()) <= count; done += 4 * lanes()) {
    const auto lower = encode_two_vectors(values + done);
    hn::StoreU(hn::ConcatEven(bytes, encode_two_vectors(values + done + (2 * lanes())), lower), bytes,
               codes + done);
  }
  return done;
}
#else
int64_t encode_in_halves(const Encoder&, const float*, uint8_t*, int64_t) { return 0; }
#endif

template <class Narrow>
void encode_all_with_noise(const Encoder encoder, const float* values, const uint32_t* noise, Narrow* codes,
                           int64_t count) {
  const hn::Rebind<Narrow, WordTag> narrow;
  map_vectors(values, codes, count, [&](const float* from, Narrow* to) HWY_ATTR {
    const Words code = encode_vector<false>(encoder, hn::BitCast(kWords, hn::LoadU(kFloats, from)),
                                            hn::LoadU(kWords, noise));
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(kIntegers, code)), narrow, to);
    noise += lanes();
  });
}

void encode_noisily(const Encoder& encoder, const float* values, const uint32_t* noise, void* codes,
                    int64_t count) {
  if (encoder.codec.bytes == 1) {
    encode_all_with_noise(encoder, values, noise, static_cast<uint8_t*>(codes), count);
  } else {
    encode_all_with_noise(encoder, values, noise, static_cast<uint16_t*>(codes), count);
  }
}

void decode_integers(const Codec codec, const uint8_t* codes, float* values, int64_t count) {
  map_vectors(codes, values, count, [&](const uint8_t* from, float* to) HWY_ATTR {
    const Words code = hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint8_t, WordTag>(), from));
    const Words extended = hn::Sub(hn::Xor(code, word(codec.sign)), word(codec.sign));
    hn::StoreU(
        hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kIntegers, extended)), hn::Set(kFloats, codec.step)),
        kFloats, to);
  });
}

// To nearest-even. NaN becomes 0.
void encode_integers(const Codec codec, const float* values, uint8_t* codes, int64_t count) {
  const hn::Rebind<uint8_t, WordTag> narrow;
  map_vectors(values, codes, count, [&](const float* from, uint8_t* to) HWY_ATTR {
    const Floats value = hn::Mul(hn::LoadU(kFloats, from), hn::Set(kFloats, 1 / codec.step));
    const Floats clamped = hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(value), value),
                                           hn::Set(kFloats, -static_cast<float>(codec.sign))),
                                   hn::Set(kFloats, static_cast<float>(codec.max)));
    const Words code = hn::And(hn::BitCast(kWords, hn::NearestInt(clamped)), word(codec.sign | codec.max));
    hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(kIntegers, code)), narrow, to);
  });
}

void decode_narrow(const Codec& codec, const void* codes, float* values, int64_t count) {
  if (codec.is_integer) {
    decode_integers(codec, static_cast<const uint8_t*>(codes), values, count);
  } else if (codec.bytes == 1) {
    decode_all(codec, static_cast<const uint8_t*>(codes), values, count);
  } else {
    decode_all(codec, static_cast<const uint16_t*>(codes), values, count);
  }
}

void encode_narrow(const Encoder& encoder, const float* values, void* codes, int64_t count) {
  const bool usual = encoder.round == Round::nearest_even && encoder.codec.mantissa_bits != 0;
  if (encoder.codec.is_integer) {
    encode_integers(encoder.codec, values, static_cast<uint8_t*>(codes), count);
  } else if (encoder.codec.bytes == 1) {
    auto* const bytes = static_cast<uint8_t*>(codes);
    const bool fits_halves = usual && encoder.codec.sign != 0 && encoder.codec.mantissa_bits <= 5;
    const int64_t done = fits_halves ? encode_in_halves(encoder, values, bytes, count) : 0;
    (usual ? encode_all<true, uint8_t> : encode_all<false, uint8_t>)(encoder, values + done, bytes + done,
                                                                     count - done);
  } else {
    (usual ? encode_all<true, uint16_t> : encode_all<false, uint16_t>)(encoder, values,
                                                                       static_cast<uint16_t*>(codes), count);
  }
}

}  // namespace
}  // namespace fpconform::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fpconform::cpu {

HWY_EXPORT(decode_narrow);
HWY_EXPORT(encode_narrow);
HWY_EXPORT(encode_noisily);

void encode_with_noise(const Encoder& encoder, const float* values, const uint32_t* noise, void* codes,
                       int64_t count) {
  HWY_DYNAMIC_DISPATCH(encode_noisily)(encoder, values, noise, codes, count);
}

void decode(const Codec& codec, const void* codes, float* values, int64_t count) {
  if (codec.bytes == 4 && codec.is_integer) {
    std::transform(static_cast<const int32_t*>(codes), static_cast<const int32_t*>(codes) + count, values,
                   [](int32_t number) { return static_cast<float>(number); });
  } else if (codec.bytes == 4) {
    std::memcpy(values, codes, static_cast<size_t>(count) * sizeof(float));
  } else {
    HWY_DYNAMIC_DISPATCH(decode_narrow)(codec, codes, values, count);
  }
}

void encode(const Encoder& encoder, const float* values, void* codes, int64_t count) {
  if (encoder.codec.is_integer && (encoder.round != Round::nearest_even || encoder.codec.bytes == 4))
    throw backend::Unsupported("only bytes and nibbles are rounded to integers, and to nearest-even");
  if (encoder.codec.bytes != 4) {
    HWY_DYNAMIC_DISPATCH(encode_narrow)(encoder, values, codes, count);
    return;
  }
  std::memcpy(codes, values, static_cast<size_t>(count) * sizeof(float));
  if (!encoder.saturate) return;
  for (float& value : std::span(static_cast<float*>(codes), static_cast<size_t>(count)))
    value = std::isinf(value) ? std::copysign(FLT_MAX, value) : value;
}

}  // namespace fpconform::cpu
#endif
