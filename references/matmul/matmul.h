#pragma once

#include <functional>

#include "references/check/reference.h"

namespace fpconform {

// The accumulator that a device declares is that of its floats, so two integer operands get the default one.
Declaration for_operands_of(const Problem& problem, Declaration declaration);
// Returns the declaration by which sums that have no bit-exact model are held to their bound.
Declaration without_model(Declaration declaration);

MakeReference matmul_reference;
void compute_matmul(const Problem& problem, Outputs& outputs);

// The bits that the declared unit gives. Throws UsageError if it has no model.
void compute_matmul_on_model(const Problem& problem, const Declaration& declaration, Outputs& outputs);
// Visits those bits, from several threads at once. Rows count on through the batch.
void for_each_modelled_output(const Problem& problem, const Declaration& declaration,
                              const std::function<void(int64_t row, int64_t column, Code code)>& visit);

}  // namespace fpconform
