#pragma once

// A matmul for each expert. docs/operations.md defines its forms.

#include "references/check/reference.h"

namespace fpconform {

// True if the experts' rows are weighed or added up, so that no output is that of one matmul.
bool combines_experts(const Problem& problem);

// Returns how many slots of a token each row of such an output adds up.
int64_t slots_in_a_row(const Problem& problem);

// There are none if the problem combines experts.
ForEachSubproblem for_each_group;

// Sets the rows that no group has to zero, since a kernel may leave anything there.
void clear_padding_rows(const Problem& problem, Outputs& outputs);

MakeReference grouped_matmul_reference;
void compute_grouped_matmul(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
