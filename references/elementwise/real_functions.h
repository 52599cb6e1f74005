#pragma once

#include "references/elementwise/elementwise.h"
#include "references/numerics/exact.h"

namespace fpconform {

// The definition of each elementwise function, evaluated with 168 bits. The operands are finite and in the
// function's domain. A result beyond 2^±400 may be replaced by another that is, as no format tells them
// apart.
Exact real_value(Function function, const Operands& operands);

}  // namespace fpconform
