#pragma once

// One failure may fit an explanation by chance, so the failures of a run decide together.

#include "cases/case.h"
#include "diagnosis/causes/causes.h"

namespace fpconform {

struct Suspect {
  Result* result;
  const Case* test;
  std::vector<Cause> fitting;
  std::vector<std::string> facts;
  Cause unexplained = sole_cause({});  // with those facts, and the best partial account
  int64_t wrong = 0;                   // outputs, in the part that was measured
  std::optional<Budget> budget;        // from when its problem is first made
};

// Gives each suspect's result its cause.
void assign_causes(std::vector<Suspect>& suspects);

}  // namespace fpconform
