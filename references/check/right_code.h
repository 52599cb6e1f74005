#pragma once

#include "framework/acceptance.h"
#include "references/numerics/rounding.h"

namespace fpconform {

// Returns the exact value rounded once if that is right, and otherwise some code that is.
inline Code one_right_code(const Expectation& expected, const Encoding& encoding) {
  const Code rounded = rounded_code(expected.exact, encoding);
  return expected.set.contains(*encoding.format, rounded) ? rounded
                                                          : expected.set.some_code(*encoding.format);
}

}  // namespace fpconform
