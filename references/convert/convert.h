#pragma once

#include "references/check/reference.h"

namespace fpconform {

struct FlagReference;

MakeReference convert_reference;
void compute_convert(const Problem& problem, Outputs& outputs);
FlagReference convert_flags(const Problem& problem, const Declaration& declaration);

// Stores the rounded_code of each element, on all cores.
void convert_into(const Tensor& x, const Encoding& encoding, Tensor& out);

}  // namespace fpconform
