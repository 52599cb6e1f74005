#pragma once

#include <array>
#include <cstdint>

#include "framework/exception_flags.h"
#include "framework/format.h"

namespace fpconform {

enum class StochasticFraction : uint8_t { any, cut, nearest };
template <>
inline constexpr auto kNames<StochasticFraction> = std::array{"any", "cut", "nearest"};

enum class SaturatedInfinity : uint8_t { any, max, nonfinite };
template <>
inline constexpr auto kNames<SaturatedInfinity> = std::array{"any", "max", "nonfinite"};

enum class UnrepresentableNan : uint8_t { any, max, signed_max, zero };
template <>
inline constexpr auto kNames<UnrepresentableNan> = std::array{"any", "max", "signed-max", "zero"};

enum class NegativeToUnsigned : uint8_t { any, magnitude, smallest, nan };
template <>
inline constexpr auto kNames<NegativeToUnsigned> = std::array{"any", "magnitude", "smallest", "nan"};

enum class E8m0Underflow : uint8_t { any, smallest, nan };
template <>
inline constexpr auto kNames<E8m0Underflow> = std::array{"any", "smallest", "nan"};

enum class E8m0Ties : uint8_t { any, up, even_code };
template <>
inline constexpr auto kNames<E8m0Ties> = std::array{"any", "up", "even-code"};

// The keys that say how a kernel converts a value to a narrower format.
struct ConversionKeys {
  int stochastic_bits = 8;
  StochasticFraction stochastic_fraction = StochasticFraction::any;
  SaturatedInfinity saturated_infinity = SaturatedInfinity::any;
  UnrepresentableNan unrepresentable_nan = UnrepresentableNan::any;
  NegativeToUnsigned negative_to_unsigned = NegativeToUnsigned::any;
  E8m0Underflow e8m0_underflow = E8m0Underflow::any;
  E8m0Ties e8m0_ties = E8m0Ties::any;
  Tininess tininess = Tininess::any;
};

}  // namespace fpconform
