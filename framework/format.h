#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

#include "framework/text.h"

namespace fpconform {

// The bits of one value, in the low end of the word.
using Code = uint32_t;

enum class Specials : uint8_t {
  ieee,                  // the top exponent holds the infinities and NaNs
  nan_at_all_ones,       // the largest magnitude is NaN, and there is no infinity
  nan_at_negative_zero,  // FNUZ: one zero, one NaN, no infinity
  none,
};

enum class FormatKind : uint8_t {
  floating,
  integer,   // in two's complement
  codebook,  // a code is only an index into a list of values, and nothing is ever rounded to it
};

struct Format {
  std::string_view name;
  int sign_bits;
  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials;
  bool has_zero = true;  // without it, exponent field 0 is an ordinary binade
  FormatKind kind = FormatKind::floating;
  std::span<const float> codebook;

  constexpr bool is_integer() const { return kind == FormatKind::integer; }
  constexpr bool is_codebook() const { return kind == FormatKind::codebook; }
  constexpr bool is_signed_float() const { return kind == FormatKind::floating && sign_bits != 0; }
  // Returns true for an integer format whose codes are their own values, which MXINT8's are not.
  constexpr bool is_whole() const { return is_integer() && least_exponent() == 0; }
  constexpr int bits() const { return sign_bits + exponent_bits + fraction_bits; }
  constexpr int bytes() const { return (bits() + 7) / 8; }
  constexpr int64_t code_count() const { return int64_t{1} << bits(); }
  constexpr Code magnitude_mask() const {
    return static_cast<Code>((uint64_t{1} << (exponent_bits + fraction_bits)) - 1);
  }
  constexpr Code sign_mask() const { return sign_bits == 0 ? 0 : magnitude_mask() + 1; }

  constexpr bool has_nan() const { return specials != Specials::none; }
  constexpr bool has_infinity() const { return specials == Specials::ieee; }
  constexpr bool has_negative_zero() const {
    return sign_bits != 0 && specials != Specials::nan_at_negative_zero && !is_integer();
  }

  // The largest finite value. Where there is an infinity, it is the next code.
  constexpr Code max_code() const {
    if (has_infinity()) return magnitude_mask() - (Code{1} << fraction_bits);
    return magnitude_mask() - (specials == Specials::nan_at_all_ones ? 1 : 0);
  }
  // Returns the magnitude of the most negative value. Two's complement reaches one further than max_code().
  constexpr int64_t most_negative_magnitude() const {
    return sign_bits == 0 ? 0 : int64_t{max_code()} + (is_integer() ? 1 : 0);
  }
  constexpr Code nan_code() const {
    return specials == Specials::nan_at_negative_zero ? sign_mask() : magnitude_mask();
  }
  constexpr bool is_nan(Code code) const {
    if (specials == Specials::nan_at_negative_zero) return code == sign_mask();
    return (code & magnitude_mask()) > max_code() + (has_infinity() ? 1 : 0);
  }
  constexpr bool is_finite(Code code) const {
    return !is_nan(code) && (code & magnitude_mask()) <= max_code();
  }
  // Returns false for a word with bits set above a format that is narrower.
  constexpr bool is_valid(Code code) const { return code < code_count(); }

  // Exponents of the smallest normal value and of the largest finite one.
  constexpr int min_exponent() const { return (has_zero ? 1 : 0) - bias; }
  constexpr int max_exponent() const { return static_cast<int>(max_code() >> fraction_bits) - bias; }
  // Returns the exponent of the smallest positive value.
  constexpr int least_exponent() const { return min_exponent() - fraction_bits; }
};

enum class Signedness : uint8_t { is_unsigned, is_signed };

// To the rounding, an integer is a float whose values are all subnormal, with a last place of 1.
constexpr Format integer_format(std::string_view name, int bits, Signedness signedness) {
  const int sign_bits = signedness == Signedness::is_signed ? 1 : 0;
  return {name, sign_bits,          0, bits - sign_bits, 1 - (bits - sign_bits), Specials::none,
          true, FormatKind::integer};
}

// The number of values is a power of two.
constexpr Format codebook_format(std::string_view name, std::span<const float> values) {
  return {name, 0, 0, std::countr_zero(values.size()), 1, Specials::none, true, FormatKind::codebook, values};
}

inline constexpr Format kF32{"f32", 1, 8, 23, 127, Specials::ieee};
inline constexpr Format kF16{"f16", 1, 5, 10, 15, Specials::ieee};
inline constexpr Format kBf16{"bf16", 1, 8, 7, 127, Specials::ieee};
inline constexpr Format kE4m3{"e4m3", 1, 4, 3, 7, Specials::nan_at_all_ones};
inline constexpr Format kE5m2{"e5m2", 1, 5, 2, 15, Specials::ieee};
inline constexpr Format kE4m3Fnuz{"e4m3fnuz", 1, 4, 3, 8, Specials::nan_at_negative_zero};
inline constexpr Format kE5m2Fnuz{"e5m2fnuz", 1, 5, 2, 16, Specials::nan_at_negative_zero};
inline constexpr Format kE2m3{"e2m3", 1, 2, 3, 1, Specials::none};
inline constexpr Format kE3m2{"e3m2", 1, 3, 2, 3, Specials::none};
inline constexpr Format kE2m1{"e2m1", 1, 2, 1, 1, Specials::none};
inline constexpr Format kE8m0{"e8m0", 0, 8, 0, 127, Specials::nan_at_all_ones, false};
inline constexpr Format kUe4m3{"ue4m3", 0, 4, 3, 7, Specials::nan_at_all_ones};

// These floats have names of their own. Any other is named by its parameters.
inline constexpr std::array kFloatFormats{&kF32,      &kF16,  &kBf16, &kE4m3, &kE5m2, &kE4m3Fnuz,
                                          &kE5m2Fnuz, &kE2m3, &kE3m2, &kE2m1, &kE8m0, &kUe4m3};
inline constexpr std::array kFp8Formats{&kE4m3, &kE5m2, &kE4m3Fnuz, &kE5m2Fnuz};
inline constexpr std::array kMxElementFormats{&kE4m3, &kE5m2, &kE2m3, &kE3m2, &kE2m1};

// The 4-bit weights of bitsandbytes. Its FP4 is not E2M1: the codes have another order and another subnormal.
inline constexpr std::array kNf4Values{-1.0F,
                                       -0.6961928009986877F,
                                       -0.5250730514526367F,
                                       -0.39491748809814453F,
                                       -0.28444138169288635F,
                                       -0.18477343022823334F,
                                       -0.09105003625154495F,
                                       0.0F,
                                       0.07958029955625534F,
                                       0.16093020141124725F,
                                       0.24611230194568634F,
                                       0.33791524171829224F,
                                       0.44070982933044434F,
                                       0.5626170039176941F,
                                       0.7229568362236023F,
                                       1.0F};
inline constexpr std::array kBnbFp4Values = [] {
  std::array<float, 16> values{0, 0.0625, 8, 12, 4, 6, 2, 3};
  for (size_t code = 0; code < 8; ++code) values[code + 8] = -(values[code] /= 12);
  return values;
}();
inline constexpr Format kNf4 = codebook_format("nf4", kNf4Values);
inline constexpr Format kBnbFp4 = codebook_format("bnbfp4", kBnbFp4Values);
inline constexpr std::array kCodebookFormats{&kNf4, &kBnbFp4};

// For seeds and random bits.
inline constexpr Format kU32 = integer_format("u32", 32, Signedness::is_unsigned);
// For sums of integers, zero points and indices.
inline constexpr Format kI32 = integer_format("i32", 32, Signedness::is_signed);
inline constexpr Format kI8 = integer_format("i8", 8, Signedness::is_signed);
inline constexpr Format kU8 = integer_format("u8", 8, Signedness::is_unsigned);
inline constexpr Format kI4 = integer_format("i4", 4, Signedness::is_signed);
inline constexpr Format kU4 = integer_format("u4", 4, Signedness::is_unsigned);
// The elements of OCP's MXINT8 are two's complement times 2^-6.
inline constexpr Format kMxInt8{"mxint8", 1, 0, 7, 0, Specials::none, true, FormatKind::integer};
inline constexpr std::array kIntegerFormats{&kU32, &kI32, &kI8, &kU8, &kI4, &kU4, &kMxInt8};

// Returns a format of the three lists, or the float that eXmY[bZ]ieee, eXmY[bZ]fn, eXmY[bZ]fnuz or ueXmY
// spells, or null. All spellings of one format give one address, on any thread.
const Format* find_format(std::string_view name);
// Returns the float with the same widths, bias and special values, or null if they are outside the limits.
const Format* find_float_format(const Format& parameters);
// Finds a format by a name as users type it. Throws a UsageError that says what is wrong with the name.
const Format& parse_format(std::string_view name);

enum class Rounding : uint8_t { nearest_even, nearest_away, toward_zero, up, down };
template <>
inline constexpr auto kNames<Rounding> =
    std::array{"nearest-even", "nearest-away", "toward-zero", "up", "down"};
inline constexpr std::array kRoundings{Rounding::nearest_even, Rounding::nearest_away, Rounding::toward_zero,
                                       Rounding::up, Rounding::down};

constexpr bool is_nearest(Rounding rounding) {
  return rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
}

// A rounding that only `convert` has. It is no function of the value, so it is no Rounding.
inline constexpr std::string_view kStochastic = "stochastic";

enum class Overflow : uint8_t { saturate, nonfinite };
template <>
inline constexpr auto kNames<Overflow> = std::array{"saturate", "nonfinite"};

// How a real number becomes a code.
struct Encoding {
  const Format* format;
  Rounding rounding = Rounding::nearest_even;
  Overflow overflow = Overflow::nonfinite;
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// For exponents in float64's normal range.
constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// The value of an unsigned code as if the format had no special values and no largest exponent.
constexpr double magnitude_value(const Format& format, int64_t magnitude) {
  const int64_t implicit_bit = int64_t{1} << format.fraction_bits;
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  const bool subnormal = format.has_zero && field == 0;
  const int64_t significand = (magnitude & (implicit_bit - 1)) + (subnormal ? 0 : implicit_bit);
  const int exponent = subnormal ? format.min_exponent() : field - format.bias;
  return static_cast<double>(significand) * power_of_two(exponent - format.fraction_bits);
}

constexpr double max_value(const Format& format) { return magnitude_value(format, format.max_code()); }

// The least finite one.
constexpr double min_value(const Format& format) {
  return format.sign_bits == 0 ? 0 : -magnitude_value(format, format.most_negative_magnitude());
}

constexpr int64_t integer_value(const Format& format, Code code) {
  return int64_t{code & format.magnitude_mask()} - int64_t{code & format.sign_mask()};
}

// Exact: every value of every format is a float64.
constexpr double decode(const Format& format, Code code) {
  if (format.is_codebook()) return format.codebook[code & format.magnitude_mask()];
  if (format.is_integer())
    return static_cast<double>(integer_value(format, code)) * power_of_two(format.least_exponent());
  if (format.is_nan(code)) return kNan;
  const Code magnitude = code & format.magnitude_mask();
  const double value = magnitude > format.max_code() ? kInfinity : magnitude_value(format, magnitude);
  return (code & format.sign_mask()) != 0 ? -value : value;
}

// A code's place on the number line. Neighbouring values have neighbouring ranks, +0 has rank 0 and -0,
// where it exists, rank -1.
constexpr int64_t rank_of(const Format& format, bool negative, int64_t magnitude) {
  return negative ? -magnitude - (format.has_negative_zero() ? 1 : 0) : magnitude;
}

constexpr int64_t rank_of(const Format& format, Code code) {
  if (format.is_integer()) return integer_value(format, code);
  return rank_of(format, (code & format.sign_mask()) != 0, code & format.magnitude_mask());
}

constexpr int64_t magnitude_at(const Format& format, int64_t rank) {
  return rank >= 0 ? rank : -rank - (format.has_negative_zero() ? 1 : 0);
}

constexpr Code code_at(const Format& format, int64_t rank) {
  if (format.is_integer()) return static_cast<Code>(rank & (format.code_count() - 1));
  return static_cast<Code>(magnitude_at(format, rank)) | (rank < 0 ? format.sign_mask() : 0);
}

}  // namespace fpconform
