#pragma once

#include "cases/case.h"

namespace fpconform {

// The cases that a kernel of the catalogue takes, well mixed. It has the same code for all of its families,
// so it meets each shape of the generator `shapes` in one of them alone.
std::vector<Case> catalogue_cases(const std::vector<std::string>& patterns, Tier tier, const Fit& fit);

}  // namespace fpconform
