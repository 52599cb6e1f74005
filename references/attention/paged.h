#pragma once

// An attention for each sequence, on the keys that its pages hold. docs/operations.md defines it.

#include "references/check/reference.h"

namespace fpconform {

ForEachSubproblem for_each_sequence;

// The first entry of a sequence's page table that any of its queries looks into.
int64_t first_page_in_window(const Problem& problem, int64_t length, int64_t queries);

MakeReference paged_attention_reference;
void compute_paged_attention(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
