#pragma once

#include <array>
#include <cstdint>

#include "framework/text.h"

namespace fpconform {

// Holds the five exception flags of IEEE 754, in the bits that RISC-V's fflags and SoftFloat give them.
using Flags = uint8_t;

inline constexpr Flags kInexact = 1;
inline constexpr Flags kUnderflow = 2;
inline constexpr Flags kOverflow = 4;
inline constexpr Flags kDivideByZero = 8;
inline constexpr Flags kInvalid = 16;

// An inexact result underflows if it is tiny, which means below the least normal value. IEEE 754 lets a
// machine decide that from the exact result, or from the result rounded as if exponents had no limit.
enum class Tininess : uint8_t { any, before_rounding, after_rounding };
template <>
inline constexpr auto kNames<Tininess> = std::array{"any", "before-rounding", "after-rounding"};

}  // namespace fpconform
