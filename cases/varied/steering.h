#pragma once

// Finds scales of the inputs that drive each intermediate of a reference to its extremes.

#include <functional>

#include "cases/varied/hazards.h"

namespace fpconform::varied {

// One result of a reference's step, in all turns of its loop. Sizes are binary logarithms.
struct Intermediate {
  std::string key;   // It is the same in every run.
  std::string text;  // "the result of sum at test_norm.py:8"
  double size;       // of its largest finite magnitude
  double top;        // of the largest value of the format that holds it
  bool is_exponent;  // The step takes an exponential of it.
};

struct Magnitudes {
  std::vector<Intermediate> intermediates;  // Casts to 8 bits are left out, since they may saturate.
  double output;

  const Intermediate* find(const std::string& key) const;
};

// Runs the reference on the usual inputs with these edits. It returns nothing if the reference refuses them.
using Measure = std::function<std::optional<Magnitudes>(const Edits& scales)>;

// One hazard serves all the goals that it happens to reach.
std::vector<Hazard> steered_hazards(const Example& example, const Measure& measure, int most_runs);

}  // namespace fpconform::varied
