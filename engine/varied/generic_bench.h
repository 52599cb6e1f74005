#pragma once

// The bench of a C++ kernel, whose reference is a plain loop on ReplayedNumbers.

#include "engine/varied/bench.h"
#include "engine/varied/generic_inputs.h"
#include "engine/verify/generic_reference.h"

namespace fpconform::varied {

struct GenericSubject {
  std::string name;
  // Both throw UsageError to refuse the inputs.
  std::function<void(GenericInputs& inputs)> draw;
  std::function<void(GenericInputs& inputs, NumberRun& run)> reference;
  const fpconform_backend* kernel;
};

// `settings` are those of call_with_generic_reference. Throws UsageError.
std::unique_ptr<Bench> make_generic_bench(GenericSubject subject, Properties settings, uint64_t seed);

}  // namespace fpconform::varied
