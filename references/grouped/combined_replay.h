#pragma once

// The sharp tests for experts whose rows are weighed or added up.

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// `apart` is the same problem with one f32 row for each token and slot, and without routing weights.
void add_sharp_tests_of_experts(const Problem& problem, const Problem& apart, const Output& out,
                                const Declaration& declaration, Verdict& verdict);

// Returns the format to which a kernel may round an expert's row, its routing weight and their product.
inline const Format& format_of_expert_rows(const Encoding& out) {
  return out.format->bits() == 16 ? *out.format : kF32;
}

// Returns the experts and routing weights on which a row of the output depends.
std::vector<Element> describe_routing(const Problem& problem, int64_t row);

}  // namespace fpconform
