#pragma once

// Kernels that are the cpu backend's, with something changed before or after.

#include "backends/faulty/catalogue.h"

namespace fpconform::faulty {

Outputs outputs_on_cpu(const Problem& problem);

// `compute` gets dense copies of the inputs, and what it returns is stored.
Steps computing(std::function<Outputs(Problem& problem)> compute);
Steps changing_inputs(const std::function<void(Problem& problem)>& change);
Steps changing_outputs(const std::function<void(const Problem& problem, Tensor& out)>& change);

using NewValue = std::function<double(const Tensor& old, int64_t index)>;

// Each element becomes value(the old tensor, its index), in the format given or else in its own.
void refill(Tensor& tensor, const NewValue& value, const Format* format = nullptr);
Steps refilling_input(const char* name, const NewValue& value, const Format* format = nullptr);
Steps dropping_input(const char* name);

}  // namespace fpconform::faulty
