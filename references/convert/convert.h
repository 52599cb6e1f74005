#pragma once

#include "references/check/reference.h"

namespace fpconform {

MakeReference convert_reference;
void compute_convert(const Problem& problem, Outputs& outputs);

// Stores the rounded_code of each element, on all cores.
void convert_into(const Tensor& x, const Encoding& encoding, Tensor& out);

}  // namespace fpconform
