#pragma once

// The ways to fill a matmul. matmul.cpp says what each one hunts, and at which shapes it runs.

#include <cstdint>

#include "cases/matmul/draft.h"

namespace fpconform {

struct Draw {
  Random& random;
  int bits;  // sums must be exact in an accumulator of this many fraction bits
  int part;
};

using Fill = void(MatmulDraft& draft, const Draw& draw);

// scales.cpp
Fill neutral_scales, scales_on_a, scales_on_b, mixed_scales, isolated_group, high_bit_scales;
Fill every_scale_on_a, every_scale_on_b, opposed_scales, distant_scales, full_precision_scales;
// Each code of special_scale_codes takes three parts: on A, on B and on both.
Fill special_scales;
Fill with_alpha, with_c, with_bias, with_scale_out, with_whole_epilogue;

// elements.cpp
Fill every_code_in_a, every_code_in_b, code_pairs, one_hot_k, nonfinite_elements;
Fill bare_saturating, bare_nonfinite;
Fill sparse_long_sum, same_sign_sum, large_raw_sums, large_before_alpha, padded_strides, random_data,
    wide_range_data;

// periodic.cpp
Fill periodic_rows, every_term;
bool every_term_is_dense(const Scaling& scaling, int64_t depth, int bits);
// The parts in which every_term reaches each K position.
int every_term_parts(const Scaling& scaling, const Dimensions& size, int bits);

// wide_operands.cpp
Fill full_range, any_zero_points, extreme_integers, long_significands, distant_activations;

// rocke.cpp: rocke_group takes its group from `part`.
Fill rocke_neutral, rocke_a_only, rocke_b_only, rocke_mixed, rocke_group, rocke_software_scales;

// powers.cpp: these need K = power_slots_depth(setup), and can use at most power_slots_bits(setup).
Fill output_ties, output_range_saturating, output_range_nonfinite, small_after_large, cancellation;
int64_t power_slots_depth(const MatmulSetup& setup);
int power_slots_bits(const MatmulSetup& setup);
int64_t tie_patterns(const Format& out);
int output_binades(const Format& out);

}  // namespace fpconform
