#pragma once

#include "cases/case.h"

namespace fpconform {

// The cases that a kernel of the catalogue takes, well mixed. It is slow, and has the same code for all of
// its families. So it meets a dear case in some of them, and each shape of `shapes`, short of the dearest, in
// one.
std::vector<Case> catalogue_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit);

}  // namespace fpconform
