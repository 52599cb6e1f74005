#pragma once

// An attention for each sequence, on the keys that its pages hold. docs/operations.md defines it.

#include "references/subproblem.h"

namespace fpconform {

ForEachSubproblem for_each_sequence;

// The first entry of a sequence's page table that any of its queries looks into.
int64_t first_page_in_window(const Problem& problem, int64_t length, int64_t queries);

Judge judge_paged_attention;
void compute_paged_attention(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
