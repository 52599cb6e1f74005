#pragma once

// Two deviations that processors' integer kernels have by design. As symptoms, they let a waiver cover that
// rule and no other wrong value.

#include "references/check/reference.h"
#include "references/matmul/item.h"

namespace fpconform {

// VPMADDUBSW multiplies unsigned by signed bytes, and saturates the sum of each two products to 16 bits.
// Returns what that takes from the scaled sum of two rows of bytes, from K position `first` up to `end`. An
// operand of the other signedness is shifted by 128, which a kernel takes out again exactly.
double lost_to_saturated_pairs(const StoredRow& as_unsigned, const StoredRow& as_signed, int64_t first,
                               int64_t end);

// This is the reference of a matmul. If one of these rules gives every wrong output, they all show its
// symptom.
MakeReference matmul_reference_with_symptoms;

}  // namespace fpconform
