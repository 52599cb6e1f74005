#pragma once

// One failure may fit a cause by chance, so the failures of a run decide together.

#include <span>

#include "diagnosis/causes/explanation.h"

namespace fpconform {

struct Ballot {
  std::string_view case_id;
  Assessment* assessment;
  std::string_view hazard;  // It is empty unless the case is that of a hazard.
};

// Narrows each assessment's fitting causes to those that explain the most failures.
void settle_causes(std::span<const Ballot> ballots);

}  // namespace fpconform
