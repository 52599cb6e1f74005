#pragma once

// Right outputs for a problem, as `export --expected` writes them.

#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"

namespace fpconform {

struct ExpectedOutputs {
  // Each output, and `flags` where the reference knows them. Beside each NAME stands NAME_open, which is 1
  // where other values are right too. That of `flags` has the bits that may have either value.
  std::vector<Tensor> tensors;
  int64_t outputs = 0;
  int64_t open = 0;  // the outputs for which another value is right too
};

ExpectedOutputs expected_outputs(const Problem& problem, const Declaration& declared);

}  // namespace fpconform
