#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

Verdict judge_convert(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
void compute_convert(const Problem& problem, Outputs& outputs);

// rounded_code of each element, on all cores.
void convert_into(const Tensor& x, const Encoding& encoding, Tensor& out);

}  // namespace fpconform
