#pragma once

// Conversions with stochastic rounding.

#include "cases/family.h"

namespace fpconform {

// Returns the stochastic schemes that libraries have for a pair of formats.
std::vector<std::string> stochastic_schemes(const Format& source, const Format& target);
void list_stochastic_families(std::vector<ListedFamily>& listed);
void add_stochastic_family(const Family& family, const Fit& fit, CaseList& cases);

}  // namespace fpconform
